package dispatcher

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

// backends keeps the unused connections to the workers.
type backends struct {
	tls     *tls.Config
	timeout time.Duration

	mu       sync.Mutex
	byWorker map[*routing.Worker]*backend
}

type backend struct {
	// idle is under the lock of backends, oldest first.
	idle []*upstream
	// responses is by the first digit of their status.
	responses [6]atomic.Uint64
}

// upstream is a connection to a worker.
type upstream struct {
	link
	backend *backend
	quiet   func() bool
	rested  time.Time
}

// take returns the worker's backend, and its most recently used connection if it has one.
func (b *backends) take(w *routing.Worker) (*backend, *upstream) {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.byWorker[w]
	if own == nil {
		if own = (&backend{}); b.byWorker == nil {
			b.byWorker = map[*routing.Worker]*backend{}
		}
		b.byWorker[w] = own
	}
	if len(own.idle) == 0 {
		return own, nil
	}
	last := len(own.idle) - 1
	u := own.idle[last]
	own.idle[last], own.idle = nil, own.idle[:last]
	return own, u
}

// get returns a connection. One that has rested since before the given time is first checked, so
// that no request is written to a worker that has already hung up.
func (b *backends) get(ctx context.Context, w *routing.Worker, trustedSince time.Time) (*upstream, error) {
	for {
		own, u := b.take(w)
		if u == nil {
			u, err := b.dial(ctx, w.Address, own)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", router.ErrUnreachable, err)
			}
			return u, nil
		}
		if u.rested.After(trustedSince) || u.quiet() {
			return u, nil
		}
		u.socket.Close()
	}
}

func (b *backends) dial(ctx context.Context, address string, own *backend) (*upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, limits.ProxyDial)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	u := &upstream{backend: own, quiet: router.QuietCheck(conn.(*net.TCPConn))}
	if b.tls == nil {
		u.open(conn, b.timeout, nil)
	} else {
		config := b.tls.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		u.open(conn, b.timeout, func(plain net.Conn) *tls.Conn { return tls.Client(plain, config) })
		err = u.conn.(*tls.Conn).HandshakeContext(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return u, nil
}

// put keeps a connection whose exchange is complete.
func (b *backends) put(u *upstream, now time.Time) {
	b.mu.Lock()
	kept := u.in.Buffered() == 0 && len(u.backend.idle) < limits.ProxyIdleConnections
	if kept {
		u.rested, u.backend.idle = now, append(u.backend.idle, u)
	}
	b.mu.Unlock()
	if !kept {
		u.socket.Close()
	}
}

// tidy closes connections that have been idle for long, and forgets workers that have left, until
// ctx ends. Then it closes all.
func (b *backends) tidy(ctx context.Context, r *router.Router) {
	for ended := false; !ended; {
		select {
		case <-time.After(limits.ProxyWorkerIdle / 4):
		case <-ctx.Done():
			ended = true
		}
		b.mu.Lock()
		for w, own := range b.byWorker {
			own.idle = slices.DeleteFunc(own.idle, func(u *upstream) bool {
				stale := ended || time.Since(u.rested) > limits.ProxyWorkerIdle
				if stale {
					u.socket.Close()
				}
				return stale
			})
			if m := r.Layout().Member(w.Number); len(own.idle) == 0 && (m == nil || m.Worker != w) {
				delete(b.byWorker, w)
			}
		}
		b.mu.Unlock()
	}
}
