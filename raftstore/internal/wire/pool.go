package wire

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// maxIdle covers what may be sent to one peer at once: entries, a heartbeat, a
// read's check and a status request.
const maxIdle = 4

// Peer names a server and where it listens.
type Peer struct{ ID, Address string }

// Pool holds connections to peers.
type Pool struct {
	ctx  context.Context
	dial func(ctx context.Context, id, address string) (net.Conn, error)

	mu   sync.Mutex
	idle map[Peer][]*pooled
}

type pooled struct {
	*Conn
	unwatch func() bool
}

func (c *pooled) close() {
	c.unwatch()
	go c.conn.Close() // closing TLS writes to a peer that may not be reading
}

// NewPool returns a pool whose connections all close when ctx ends.
func NewPool(ctx context.Context, dial func(ctx context.Context, id, address string) (net.Conn, error)) *Pool {
	return &Pool{ctx: ctx, dial: dial, idle: map[Peer][]*pooled{}}
}

// Exchange lends a connection to use, waiting up to timeout for a new one. If
// an idle connection turns out to be broken, use runs again on a new one.
func (p *Pool) Exchange(peer Peer, timeout time.Duration, use func(*Conn) error) error {
	if conn := p.take(peer); conn != nil {
		err := p.lend(peer, conn, use)
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, ErrRemote) {
			return err
		}
	}
	return p.ExchangeOnce(peer, timeout, use)
}

// ExchangeOnce is Exchange on a new connection, for what cannot be repeated.
func (p *Pool) ExchangeOnce(peer Peer, timeout time.Duration, use func(*Conn) error) error {
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	conn, err := p.dial(ctx, peer.ID, peer.Address)
	cancel()
	if err != nil {
		return err
	}
	return p.lend(peer, &pooled{newConn(conn), context.AfterFunc(p.ctx, func() { conn.Close() })}, use)
}

// Idle returns the number of connections that are ready for use.
func (p *Pool) Idle(peer Peer) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle[peer])
}

func (p *Pool) take(peer Peer) *pooled {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[peer]
	if len(idle) == 0 {
		return nil
	}
	p.idle[peer] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (p *Pool) lend(peer Peer, conn *pooled, use func(*Conn) error) error {
	err := use(conn.Conn)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil:
		// What broke this connection has most likely broken the others.
		for _, other := range append(p.idle[peer], conn) {
			other.close()
		}
		delete(p.idle, peer)
	case len(p.idle[peer]) == maxIdle:
		conn.close()
	default:
		p.idle[peer] = append(p.idle[peer], conn)
	}
	return err
}
