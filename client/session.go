package client

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

const (
	// renewalsPerTTL leaves most of a lease for riding out an election.
	renewalsPerTTL = 4
	// marginPerTTL is the part of a lease that the client does not use. It covers clocks that run at
	// different rates, and gives work time to notice its context.
	marginPerTTL = 10
)

var (
	errLeaseLapsed   = api.Errorf(api.Error_session_expired, "the session could not be renewed in time, so its locks may have gone to others")
	errSessionClosed = api.Errorf(api.Error_session_expired, "the session was closed")
)

// SessionOption sets up a session.
type SessionOption func(*api.OpenSessionRequest)

// TTL sets the lease, from one second to a minute: how long the locks of a dead process stay
// taken. The default is ten seconds.
func TTL(d time.Duration) SessionOption {
	return func(r *api.OpenSessionRequest) { r.Ttl = durationpb.New(d) }
}

// Name sets what others see of a session that holds a lock. The default is the host and process id.
func Name(name string) SessionOption {
	return func(r *api.OpenSessionRequest) { r.Name = name }
}

// Session is a lease that renews itself, and owns locks. Once it has ended it stays ended.
type Session struct {
	locks api.LocksClient
	id    uint64
	ttl   time.Duration
	ctx   context.Context
	end   context.CancelCauseFunc

	mu sync.Mutex
	// deadline is counted from when the last acknowledged renewal was sent, so it always comes
	// before the cluster's.
	deadline  time.Time
	moved     chan struct{} // closed when deadline moves
	lapse     *time.Timer
	lastClaim uint64
	claims    map[uint64]*Lock
}

// NewSession opens a session. ctx bounds only the opening.
func (c *Client) NewSession(ctx context.Context, options ...SessionOption) (*Session, error) {
	hostname, _ := os.Hostname()
	request := &api.OpenSessionRequest{Name: fmt.Sprintf("%s, pid %d", hostname, os.Getpid()), Ttl: durationpb.New(limits.DefaultSessionTTL)}
	for _, option := range options {
		option(request)
	}
	s := &Session{locks: api.NewLocksClient(c.conn), ttl: request.Ttl.AsDuration(), moved: make(chan struct{}), claims: map[uint64]*Lock{}}
	var sent time.Time
	// An outage may have used up much of a lease before it is known; one that holds nothing is left to lapse.
	for s.id == 0 || time.Since(sent) > s.ttl/2 {
		sent = time.Now()
		opened, err := s.locks.OpenSession(ctx, request)
		if err != nil {
			return nil, err
		}
		s.id = opened.Id
	}
	s.ctx, s.end = context.WithCancelCause(c.conn.Context())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = s.leaseFrom(sent)
	s.lapse = time.AfterFunc(time.Until(s.deadline), func() { _ = s.Err() })
	go s.renew(sent)
	go s.listen()
	return s, nil
}

// ID returns the number by which the cluster knows the session.
func (s *Session) ID() uint64 { return s.id }

// TTL returns the length of the lease.
func (s *Session) TTL() time.Duration { return s.ttl }

// Done is closed when the session ends.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

// Err returns why the session has ended, or nil. It reads the clock, so it is right even in a
// process that was frozen a moment ago.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.check()
}

// Close cancels the contexts of the session's locks, and then releases them all. Stop the work
// that they guard first.
func (s *Session) Close(ctx context.Context) error {
	s.end(errSessionClosed)
	_, err := s.locks.CloseSession(ctx, &api.SessionRequest{Session: s.id})
	if api.HasCode(err, api.Error_session_expired) {
		return nil
	}
	return err
}

func (s *Session) leaseFrom(sent time.Time) time.Time { return sent.Add(s.ttl - s.ttl/marginPerTTL) }

func (s *Session) check() error {
	if time.Until(s.deadline) <= 0 {
		s.end(errLeaseLapsed)
	}
	return context.Cause(s.ctx)
}

func (s *Session) renew(sent time.Time) {
	defer s.lapse.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(time.Until(sent.Add(s.ttl / renewalsPerTTL))):
		}
		sent = time.Now()
		renewed, err := s.locks.RenewSession(s.ctx, &api.SessionRequest{Session: s.id})
		if err == nil {
			s.update(renewed, s.leaseFrom(sent))
		} else if !transient(err) {
			s.end(err)
		}
	}
}

// listen hears of a lost lock at once. Safety does not rest on it: renewals tell the same.
func (s *Session) listen() {
	request := &api.AwaitSessionRequest{Session: s.id}
	for s.ctx.Err() == nil {
		notice, err := s.locks.AwaitSession(s.ctx, request)
		if err == nil {
			request.After = notice.Revision
			s.update(notice, time.Time{})
		} else if !transient(err) {
			s.end(err)
		}
	}
}

// update handles what was lost before it extends anything: a revoked lock keeps the old deadline.
func (s *Session) update(session *api.Session, deadline time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, claim := range session.Lost {
		if l := s.claims[claim.Id]; l != nil {
			l.lose(claim.Cause)
		}
	}
	if s.check() != nil || !deadline.After(s.deadline) {
		return
	}
	s.deadline = deadline
	s.lapse.Reset(time.Until(deadline))
	close(s.moved)
	s.moved = make(chan struct{})
}
