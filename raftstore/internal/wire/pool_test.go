package wire

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

const long = time.Minute

// echo is a server that returns each request, and a pool that dials it. Each
// dial and each request first takes a turn.
type echo struct {
	*Pool
	turns chan struct{}
	dials atomic.Int32
}

func newEcho(t *testing.T) *echo {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	e := &echo{turns: make(chan struct{}, 10)}
	go Serve(t.Context(), listener, func(_ *Conn, _ Kind, body []byte) ([]byte, error) {
		if <-e.turns; len(body) == 0 {
			return nil, errors.New("empty")
		}
		return body, nil
	}, func() {})
	e.Pool = NewPool(t.Context(), func(context.Context, string, string) (net.Conn, error) {
		<-e.turns
		e.dials.Add(1)
		return net.Dial("tcp", listener.Addr().String())
	})
	return e
}

func (e *echo) call(timeout time.Duration, request string) (reply string, err error) {
	err = e.Exchange(Peer{}, timeout, func(conn *Conn) error {
		if err := conn.Send(FirstKind, long, func(b []byte) []byte { return append(b, request...) }); err != nil {
			return err
		}
		if err := conn.Extend(timeout); err != nil {
			return err
		}
		body, err := conn.Reply()
		reply = string(body)
		return err
	})
	return reply, err
}

func TestLateConnectionIsKeptAndItsReplyDiscarded(t *testing.T) {
	e := newEcho(t)
	for _, late := range []string{"the dial", "the reply"} {
		if _, err := e.call(time.Millisecond, late); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("with %s late: %v", late, err)
		}
		e.turns <- struct{}{}
		for deadline := time.Now().Add(long); e.Idle(Peer{}) == 0; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("with %s late, the connection was lost", late)
			}
		}
	}
	close(e.turns)
	if reply, err := e.call(long, "prompt"); reply != "prompt" || err != nil || e.dials.Load() != 1 {
		t.Errorf("got %q (%v) after %d dials", reply, err, e.dials.Load())
	}
}

func TestBrokenConnectionIsReplacedButARefusalIsFinal(t *testing.T) {
	e := newEcho(t)
	close(e.turns)
	for range 2 {
		if _, err := e.call(long, "a"); err != nil {
			t.Fatal(err)
		}
		e.idle[Peer{}][0].conn.Close()
	}
	if _, err := e.call(long, ""); !errors.Is(err, ErrRemote) || e.dials.Load() != 3 {
		t.Errorf("got %v after %d dials", err, e.dials.Load())
	}
}
