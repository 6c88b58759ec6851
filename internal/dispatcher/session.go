package dispatcher

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/routing/router"
)

const (
	// linger is how long the rest of a refused request is read, since a close with unread data
	// could destroy the answer on its way.
	linger = 500 * time.Millisecond
	// fresh is how long a connection to a worker is trusted to be open, for a request that can be sent again.
	fresh = 50 * time.Millisecond
)

// The states of a session.
const (
	idle int32 = iota
	busy
	closed
)

// session is one client's connection. It serves a request at a time, and allocates nothing for it.
type session struct {
	*Proxy
	link
	peer, scheme string
	trusted      bool
	state        atomic.Int32

	request  request
	response response
	flight   routing.Flight
	started  time.Time
	attempts int
	out      []byte
	// worker is the connection in use.
	worker atomic.Pointer[upstream]
	route  routing.Route
	// uploaded is not nil while a goroutine sends the request's body, and gets its errors.
	uploaded chan error
	badBody  atomic.Bool
}

func (p *Proxy) open(conn net.Conn) *session {
	s := &session{Proxy: p, scheme: "http"}
	var secure func(net.Conn) *tls.Conn
	if p.TLS != nil {
		s.scheme, secure = "https", func(plain net.Conn) *tls.Conn { return tls.Server(plain, p.TLS) }
	}
	s.link.open(conn, p.Timeout, secure)
	peer, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	address := peer.Addr().Unmap().WithZone("")
	s.peer, s.trusted = address.String(), slices.ContainsFunc(p.Trusted, func(p netip.Prefix) bool { return p.Contains(address) })
	s.request.Header = &s.request.fields
	s.request.parser.DisableNormalizing()
	s.response.parser.DisableNormalizing()
	s.response.parser.SetNoDefaultContentType(true)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions[s] = struct{}{}
	return s
}

func (s *session) serve(ctx context.Context) {
	defer s.socket.Close()
	// A new connection has the time of one head for TLS and its first request.
	s.socket.inHead = true
	for {
		if _, err := s.in.Peek(1); err != nil || !s.state.CompareAndSwap(idle, busy) {
			return
		}
		keep := s.exchange(ctx)
		s.router.End(&s.flight)
		if !keep {
			s.hangUp()
			return
		}
		if cap(s.out) > limits.ProxyReplayBytes || cap(s.request.buffer) > limits.ProxyReplayBytes {
			s.out, s.request.buffer, s.request.held, s.request.Body = nil, nil, nil, ""
		}
		if s.state.Store(idle); s.draining.Load() {
			time.AfterFunc(lastCall, s.closeIfIdle)
		}
	}
}

func (s *session) closeIfIdle() {
	if s.state.CompareAndSwap(idle, closed) {
		s.socket.Close()
	}
}

func (s *session) abort() {
	s.socket.Close()
	if u := s.worker.Load(); u != nil {
		u.socket.Close()
	}
}

func (s *session) hangUp() {
	defer time.AfterFunc(linger, func() { s.socket.Close() }).Stop()
	s.closeWrite()
	if s.uploaded != nil {
		<-s.uploaded //nolint:errcheck // The connection is ending either way.
	}
	_, _ = io.Copy(io.Discard, s.in)
}

// exchange serves one request, and reports whether the connection can take another.
func (s *session) exchange(ctx context.Context) bool {
	s.started, s.attempts, s.request.Method = time.Now(), 0, ""
	if err := s.readHead(); err != nil {
		return s.fail(err, false)
	}
	err := s.findCodes()
	if err == nil {
		err = s.router.Deliver(ctx, &s.flight, s)
	}
	if err != nil {
		return s.fail(err, s.uploaded == nil && s.reusable())
	}
	return s.relay()
}

// reusable reports whether the client's connection can take another request, as far as the request goes.
func (s *session) reusable() bool {
	return s.request.body.ended.Load() && !s.request.parser.ConnectionClose() && !s.draining.Load()
}

// Replayable implements router.Sender.
func (s *session) Replayable() bool { return !s.request.Cut && router.Idempotent(s.request.Method) }

// Send implements router.Sender.
func (s *session) Send(ctx context.Context, to routing.Route) error {
	trustedSince := s.started.Add(-fresh)
	if s.attempts++; s.attempts > 1 || !s.Replayable() {
		trustedSince = s.started.Add(limits.Duration)
	}
	u, err := s.backends.get(ctx, to.Worker, trustedSince)
	if err != nil {
		return err
	}
	s.worker.Store(u)
	s.route, s.out = to, s.appendRequest(s.out[:0], to)
	err = u.write(s.out)
	if err == nil && s.request.Cut {
		s.upload(u)
	}
	// A worker may have answered, and hung up, before it had all of the request.
	if s.response.broken = err != nil; err == nil || len(s.out) > limits.ProxyReplayBytes {
		err = s.readResponse(u)
	}
	if err != nil {
		s.dropWorker()
	}
	return err
}

// upload sends the rest of the body while the answer is awaited.
func (s *session) upload(u *upstream) {
	done := make(chan error, 1)
	s.uploaded = done
	u.socket.sending.Store(true)
	go func() {
		readErr, writeErr := s.request.body.copyTo(&u.link, s.request.length == chunked)
		if u.socket.sending.Store(false); readErr != nil {
			s.badBody.Store(true)
			u.socket.Close()
			writeErr = readErr
		}
		done <- writeErr
	}()
}

func (s *session) dropWorker() { s.worker.Swap(nil).socket.Close() }
