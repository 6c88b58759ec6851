package workload

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"sync"

	"github.com/muster-fleet/muster/jepsen/check"
)

// counterSocket is a file, so no fault of the network cuts a holder off from the counters.
const counterSocket = "counters.sock"

// Counters is the resource that locks guard: numbers that refuse a token below one they have seen.
type Counters struct {
	mu      sync.Mutex
	fences  map[string]uint64
	numbers map[string]int
}

// Access reads a counter, and first sets it to Number unless that is zero.
type Access struct {
	Key    string
	Token  uint64
	Number int
}

// Use serves an access.
func (c *Counters) Use(access Access, number *int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if access.Token < c.fences[access.Key] {
		return errors.New("a higher token has been seen")
	}
	c.fences[access.Key] = access.Token
	if access.Number != 0 {
		c.numbers[access.Key] = access.Number
	}
	*number = c.numbers[access.Key]
	return nil
}

func serveCounters(ctx context.Context) error {
	server := rpc.NewServer()
	if err := server.Register(&Counters{fences: map[string]uint64{}, numbers: map[string]int{}}); err != nil {
		return err
	}
	listener, err := net.Listen("unix", counterSocket)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return nil
}

var counters = sync.OnceValue(func() *rpc.Client {
	c, err := rpc.Dial("unix", counterSocket)
	if err != nil {
		panic(err)
	}
	return c
})

// increment reads a counter, works, and writes it back one higher. It is a careless holder, which
// writes even if its lock has been lost: only the token protects the counter.
func increment(w *Worker, key string, token uint64, work func()) {
	var number int
	err := counters().Call("Counters.Use", Access{key, token, 0}, &number)
	work()
	if err == nil {
		err = counters().Call("Counters.Use", Access{key, token, number + 1}, &number)
	}
	w.Note(check.LockCount, key, number, err)
}
