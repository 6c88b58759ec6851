// Package dispatcher is the reverse proxy in front of a pool.
//
// fasthttp parses the heads of both sides. The loop around it is this package's own, because a
// proxy must pass on what a server would act on: Expect, early answers, and each byte as it comes.
package dispatcher

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing/router"
)

const (
	// lastCall is how long a drain leaves idle connections open, since a client may be about to
	// use one. Their next answer closes them.
	lastCall    = 500 * time.Millisecond
	acceptPause = 50 * time.Millisecond
)

// Config is the flags of `muster dispatch`.
type Config struct {
	// TLS is set if clients are to speak it.
	TLS *tls.Config
	// Trusted are the proxies in front, whose forwarding headers are kept.
	Trusted []netip.Prefix
	// Timeout bounds a silence on either side.
	Timeout time.Duration
	// DrainTimeout bounds the wait for requests in progress at the end.
	DrainTimeout time.Duration
	Log          hclog.Logger
}

// Proxy serves one pool.
type Proxy struct {
	Config
	router   *router.Router
	backends backends
	metrics  metrics
	draining atomic.Bool
	// complained is the second of the last failure that was logged.
	complained atomic.Int64

	mu       sync.Mutex
	sessions map[*session]struct{}
}

// New returns a proxy that sends requests where the router says.
func New(r *router.Router, config Config) *Proxy {
	return &Proxy{Config: config, router: r, backends: backends{tls: r.TLS(), timeout: config.Timeout}, sessions: map[*session]struct{}{}}
}

// Serve accepts clients until ctx ends. Then it closes the listener, and finishes the requests in progress.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener) {
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	var serving, tidying sync.WaitGroup
	defer tidying.Wait()
	defer abandon()
	tidying.Go(func() { p.backends.tidy(work, p.router) })

	context.AfterFunc(ctx, func() {
		p.draining.Store(true)
		listener.Close()
	})
	seats := make(chan struct{}, limits.ProxyConnections)
	for ctx.Err() == nil {
		select {
		case seats <- struct{}{}:
		case <-ctx.Done():
			continue
		}
		conn, err := listener.Accept()
		if err != nil {
			if <-seats; !errors.Is(err, net.ErrClosed) {
				p.complain("cannot accept a client", err)
			}
			time.Sleep(acceptPause)
			continue
		}
		s := p.open(conn)
		serving.Go(func() {
			s.serve(work)
			p.mu.Lock()
			delete(p.sessions, s)
			p.mu.Unlock()
			<-seats
		})
	}

	idle := time.AfterFunc(lastCall, func() { p.each((*session).closeIfIdle) })
	defer idle.Stop()
	late := time.AfterFunc(p.DrainTimeout, func() {
		p.Log.Warn("cutting off the requests still in progress", "after", p.DrainTimeout)
		abandon()
		p.each((*session).abort)
	})
	defer late.Stop()
	serving.Wait()
}

func (p *Proxy) each(do func(*session)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.sessions {
		do(s)
	}
}

// complain logs at most one failure a second; the metrics count them all.
func (p *Proxy) complain(what string, err error) {
	if now := time.Now().Unix(); p.complained.Swap(now) != now {
		p.Log.Warn(what, "error", err)
	}
}
