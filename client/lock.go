package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
)

// abandonWait is how long a caller that gives up waits to be out of the queue. After that the
// session keeps trying for it.
const abandonWait = 500 * time.Millisecond

// LockOption sets the terms of a claim on a lock.
type LockOption func(*api.AcquireRequest)

// Priority queues the caller ahead of lower priorities, and pre-empts a holder that gave a lower
// one. It makes the caller pre-emptible too.
func Priority(priority uint32) LockOption {
	return func(r *api.AcquireRequest) { r.Priority = &priority }
}

// MaxHold takes the lock back this long after its grant.
func MaxHold(d time.Duration) LockOption {
	return func(r *api.AcquireRequest) { r.MaxHold = durationpb.New(d) }
}

// Limit lets n holders have the lock at once, as a semaphore. All callers must give the same n.
func Limit(n uint32) LockOption {
	return func(r *api.AcquireRequest) { r.Limit = n }
}

// Value is shown to those who read the lock.
func Value(value string) LockOption {
	return func(r *api.AcquireRequest) { r.Value = value }
}

// Lock is one grant of a lock. Unlock it even if it has been lost: the next holder then need not
// wait for the lease to run out.
type Lock struct {
	session *Session
	id      uint64
	token   uint64
	ctx     context.Context
	cancel  context.CancelCauseFunc
	// final is the deadline of a lock that renewals no longer extend. Under Session.mu.
	final time.Time
}

// Lock waits for a named lock, first in, first out. ctx bounds the wait only; if it ends in the
// queue, the error matches both ErrHeld and its cause. Two goroutines of one session exclude each
// other as two sessions do.
func (s *Session) Lock(ctx context.Context, name string, options ...LockOption) (*Lock, error) {
	return s.acquire(ctx, &api.AcquireRequest{Name: name}, options)
}

// TryLock takes a lock if it is free, and otherwise returns ErrHeld, naming the holder.
func (s *Session) TryLock(ctx context.Context, name string, options ...LockOption) (*Lock, error) {
	return s.acquire(ctx, &api.AcquireRequest{Name: name, Wait: durationpb.New(0)}, options)
}

func (s *Session) acquire(ctx context.Context, request *api.AcquireRequest, options []LockOption) (*Lock, error) {
	for _, option := range options {
		option(request)
	}
	l, err := s.newClaim()
	if err != nil {
		return nil, err
	}
	request.Session, request.Claim = s.id, l.id
	claim, err := s.locks.Acquire(ctx, request)
	if err != nil {
		if l.forget(); errors.Is(err, ErrOutcomeUnknown) {
			l.abandon()
		}
		return nil, err
	}
	if claim.State == api.Claim_waiting {
		if claim, err = l.awaitGrant(ctx); err != nil && ctx.Err() != nil {
			err = fmt.Errorf("%w: %w", api.Errorf(api.Error_held, "gave up waiting for lock %q", request.Name), err)
		}
	}
	if err == nil && claim.Cause != nil {
		err = claim.Cause
	}
	if lost := l.Err(); lost != nil {
		err = lost
	}
	if err != nil {
		l.forget()
		l.abandon()
		return nil, err
	}
	l.token = claim.Token
	return l, nil
}

// newClaim lists a claim before it is sent, so that a revocation cannot overtake its grant unseen.
func (s *Session) newClaim() (*Lock, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.check(); err != nil {
		return nil, err
	}
	s.lastClaim++
	l := &Lock{session: s, id: s.lastClaim}
	l.ctx, l.cancel = context.WithCancelCause(s.ctx)
	s.claims[l.id] = l
	return l, nil
}

func (l *Lock) awaitGrant(ctx context.Context) (*api.Claim, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	for {
		claim, err := l.session.locks.AwaitClaim(ctx, &api.ClaimRequest{Session: l.session.id, Claim: l.id})
		if !transient(err) || ctx.Err() != nil {
			return claim, err
		}
	}
}

// Token returns the fencing token, which is above that of every earlier grant. A resource that
// refuses lower tokens than it has seen is safe even from a holder that was frozen.
func (l *Lock) Token() uint64 { return l.token }

// Context is cancelled before anyone else can hold the lock. context.Cause then says why:
// ErrPreempted, ErrHoldTimeout, ErrForceReleased, ErrSessionExpired, or ErrNotHeld after Unlock.
func (l *Lock) Context() context.Context { return leaseContext{l.ctx, l.session} }

// Err returns the cause of Context, or nil while the lock is held.
func (l *Lock) Err() error {
	_ = l.session.Err() // It ends a session whose lease has lapsed.
	return context.Cause(l.ctx)
}

// Deadline returns the time by which work must have stopped unless the lease is renewed, and a
// channel that is closed when that time moves. It stops moving once the lock is lost.
func (l *Lock) Deadline() (time.Time, <-chan struct{}) {
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	if !l.final.IsZero() {
		return l.final, nil
	}
	return l.session.deadline, l.session.moved
}

// Unlock cancels Context and releases the lock. If the lock had been lost, it returns why. If ctx
// ends first, the session goes on trying to release it.
func (l *Lock) Unlock(ctx context.Context) error {
	lost := l.Err()
	if !l.forget() {
		return ErrNotHeld
	}
	if lost != nil && l.session.Err() != nil {
		return lost
	}
	claim, err := l.session.locks.Release(ctx, &api.ReleaseRequest{Session: l.session.id, Claim: l.id})
	if transient(err) || (err != nil && ctx.Err() != nil) {
		go l.withdraw()
	}
	switch {
	case lost != nil:
		return lost
	case claim.GetCause() != nil:
		return claim.Cause
	default:
		return err
	}
}

// lose is called under Session.mu.
func (l *Lock) lose(cause error) {
	if l.final.IsZero() {
		l.final = l.session.deadline
	}
	l.cancel(cause)
}

// forget takes the claim off its session's list, and reports whether it was there.
func (l *Lock) forget() bool {
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	l.lose(ErrNotHeld)
	_, listed := l.session.claims[l.id]
	delete(l.session.claims, l.id)
	return listed
}

func (l *Lock) abandon() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.withdraw()
	}()
	select {
	case <-done:
	case <-time.After(abandonWait):
	}
}

// withdraw ends a claim whose state is in doubt. It cannot give up while the session lives, or
// the session's renewals would keep a lock that nobody knows of.
func (l *Lock) withdraw() {
	request := &api.ReleaseRequest{Session: l.session.id, Claim: l.id, Cancel: true}
	for l.session.ctx.Err() == nil {
		if _, err := l.session.locks.Release(l.session.ctx, request); !transient(err) {
			return
		}
	}
}

// leaseContext reads the clock when it is asked, since after a freeze its timer may not have run yet.
type leaseContext struct {
	context.Context
	session *Session
}

func (c leaseContext) Done() <-chan struct{} {
	c.check()
	return c.Context.Done()
}

func (c leaseContext) Err() error {
	c.check()
	return c.Context.Err()
}

func (c leaseContext) check() { _ = c.session.Err() }

// GetLock returns a lock's holders and waiters. A free lock has none.
func (c *Client) GetLock(ctx context.Context, name string) (*api.Lock, error) {
	return api.NewLocksClient(c.conn).GetLock(ctx, &api.LockRequest{Name: name})
}

// Locks returns the locks in use whose names start with prefix.
func (c *Client) Locks(ctx context.Context, prefix string) ([]*api.Lock, error) {
	response, err := api.NewLocksClient(c.conn).ListLocks(ctx, &api.ListLocksRequest{Prefix: prefix})
	return response.GetLocks(), err
}

// ForceRelease tells a lock's holders to let go. The next grant follows their release, or the end
// of their present leases.
func (c *Client) ForceRelease(ctx context.Context, name string) (*api.Lock, error) {
	return api.NewLocksClient(c.conn).ForceRelease(ctx, &api.LockRequest{Name: name})
}
