package wire

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// acceptPause spaces out attempts while accepting fails, as for lack of descriptors.
const acceptPause = 50 * time.Millisecond

// Handler answers one request. It may keep body. An error goes to the caller
// and ends the connection.
type Handler func(conn *Conn, kind Kind, body []byte) (reply []byte, err error)

// Serve answers requests until ctx ends, then closes the listener and waits for
// its handlers. It calls hungUp whenever a connection ends.
func Serve(ctx context.Context, listener net.Listener, handle Handler, hungUp func()) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if err == nil {
			handlers.Go(func() {
				defer conn.Close()
				defer hungUp()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				answer(newConn(conn), handle)
			})
			continue
		}
		if ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		}
		time.Sleep(acceptPause)
	}
}

func answer(conn *Conn, handle Handler) {
	for {
		kind, body, err := conn.receive()
		if err != nil {
			return
		}
		reply, err := handle(conn, kind, body)
		if kind = kindReply; err != nil {
			kind, reply = kindError, []byte(err.Error())
		}
		if conn.Send(kind, 0, func(b []byte) []byte { return append(b, reply...) }) != nil || err != nil {
			return
		}
	}
}
