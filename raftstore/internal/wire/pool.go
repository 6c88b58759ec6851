package wire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

// maxIdle covers what may be sent to one peer at once: entries, a heartbeat, a
// read's check and a status request.
const maxIdle = 4

// lateTimeout is how much longer than its caller the pool waits for a connection.
const lateTimeout = 15 * time.Second

// Peer names a server and where it listens.
type Peer struct{ ID, Address string }

// Pool holds connections to peers.
type Pool struct {
	ctx  context.Context
	dial func(ctx context.Context, id, address string) (net.Conn, error)

	mu   sync.Mutex
	idle map[Peer][]*pooled
	late map[Peer]int // connections being salvaged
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
	return &Pool{ctx: ctx, dial: dial, idle: map[Peer][]*pooled{}, late: map[Peer]int{}}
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
	ctx, cancel := context.WithTimeout(p.ctx, timeout+lateTimeout)
	var conn *pooled
	dialled := make(chan error, 1)
	go func() {
		defer cancel()
		raw, err := p.dial(ctx, peer.ID, peer.Address)
		if err == nil {
			conn = &pooled{newConn(raw), context.AfterFunc(p.ctx, func() { raw.Close() })}
		}
		dialled <- err
	}()
	select {
	case err := <-dialled:
		if err != nil {
			return err
		}
		return p.lend(peer, conn, use)
	case <-time.After(timeout):
		p.salvage(peer, cancel, func() {
			if <-dialled == nil {
				p.put(peer, conn)
			}
		})
		return fmt.Errorf("connect to %s: %w", peer.Address, os.ErrDeadlineExceeded)
	}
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

func (p *Pool) put(peer Peer, conn *pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[peer]) == maxIdle {
		conn.close()
		return
	}
	p.idle[peer] = append(p.idle[peer], conn)
}

func (p *Pool) lend(peer Peer, conn *pooled, use func(*Conn) error) error {
	err := use(conn.Conn)
	switch {
	case err == nil:
		p.put(peer, conn)
	case conn.overdue:
		p.salvage(peer, conn.close, func() {
			if conn.Extend(lateTimeout) == nil {
				if _, err := conn.Reply(); err == nil {
					p.put(peer, conn)
					return
				}
			}
			conn.close()
		})
	default:
		// What broke this connection has most likely broken the others.
		for ; conn != nil; conn = p.take(peer) {
			conn.close()
		}
	}
	return err
}

// salvage lets a dial or an exchange that is overdue finish in the background,
// for the sake of its connection. Otherwise an overloaded machine would spend
// what time it has on handshakes that it then abandons.
func (p *Pool) salvage(peer Peer, abort, finish func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.late[peer] >= maxIdle {
		abort()
	}
	p.late[peer]++
	go func() {
		finish()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.late[peer]--
	}()
}
