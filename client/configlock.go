package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

var errUnlocked = api.Errorf(api.Error_not_held, "the store was unlocked")

// EditOptions are the terms of a store's lock. The first four each need the capability that they
// name, and go together in any way.
type EditOptions struct {
	// Timeout (lock-timeout) ends the lock this long after its grant, or at its first commit.
	Timeout time.Duration
	// Priority (lock-preemptive) takes the lock at once from a holder with a lower one.
	Priority uint32
	// UnlockAfterCommit (unlock-after-committing) ends the lock at its first commit.
	UnlockAfterCommit bool
	// Edits (lock-with-config) enter the candidate at the grant. If the store is locked they wait,
	// and fail with ErrEditConflict if what is committed meanwhile conflicts with them.
	Edits []Edit

	// Plain holds the lock with no priority at all, so that nothing pre-empts it.
	Plain bool
	// Wait is how long to queue. Zero tries once, but with Edits it waits as long as the context.
	Wait time.Duration
	// Waiting is called with the holder's name if the request has to queue.
	Waiting func(holder string)
	// TTL is how long the lock outlives this process. The default is ten seconds.
	TTL time.Duration
}

// Offering returns the same store for a client that supports only the given lock capabilities,
// which are constants of package api.
func (s *Config) Offering(capabilities ...string) *Config {
	return &Config{client: s.client, configs: s.configs, name: s.name, offered: capabilities}
}

// Capabilities returns the lock capabilities that both this client and the cluster support.
func (s *Config) Capabilities(ctx context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.agreed == nil && len(s.offered) > 0 {
		answer, err := s.configs.NegotiateConfig(ctx, &api.ConfigCapabilities{Capabilities: s.offered})
		if err != nil {
			return nil, err
		}
		s.agreed = answer.Capabilities
	}
	return slices.Clone(s.agreed), nil
}

// ConfigLock is the lock of a store, with its candidate. However it ends, the edits that were not
// committed are discarded, and later calls fail with the cause.
type ConfigLock struct {
	store     *Config
	session   *Session
	id, token uint64
	waited    bool
	ctx       context.Context
	cancel    context.CancelCauseFunc
	committed atomic.Bool // a commit has ended the lock
	close     func()
}

// Lock takes the store's lock, or fails with ErrHeld, naming the holder. ctx bounds only the wait.
func (s *Config) Lock(ctx context.Context, options EditOptions) (*ConfigLock, error) {
	request, err := s.lockRequest(ctx, options)
	if err != nil {
		return nil, err
	}
	// With a session of its own, the lock cannot be left behind by a call whose outcome is unknown.
	session, err := s.client.NewSession(ctx, TTL(cmp.Or(options.TTL, limits.DefaultSessionTTL)))
	if err != nil {
		return nil, err
	}
	request.Session = session.ID()
	granted, err := s.acquire(ctx, session, request, options.Waiting)
	if err != nil {
		closeSoon(session)
		return nil, err
	}
	l := &ConfigLock{store: s, session: session, id: granted.Id, token: granted.Token, waited: granted.Behind != ""}
	l.ctx, l.cancel = context.WithCancelCause(session.ctx)
	l.close = sync.OnceFunc(func() { closeSoon(session) })
	go l.listen()
	return l, nil
}

func (s *Config) lockRequest(ctx context.Context, options EditOptions) (request *api.LockStoreRequest, err error) {
	request = &api.LockStoreRequest{Store: s.name, Priority: options.Priority, UnlockAfterCommit: options.UnlockAfterCommit, Plain: options.Plain}
	if options.Timeout != 0 {
		request.Timeout = durationpb.New(options.Timeout)
	}
	if options.Wait != 0 {
		request.Wait = durationpb.New(options.Wait)
	}
	if request.Edits, err = encodeEdits(options.Edits); err == nil && len(request.Uses()) > 0 {
		request.Capabilities, err = s.Capabilities(ctx)
	}
	// A server that lacks a capability would not even see that it is asked for.
	return request, cmp.Or(err, request.CheckCapabilities())
}

func (s *Config) acquire(ctx context.Context, session *Session, request *api.LockStoreRequest, waiting func(string)) (*api.StoreLock, error) {
	lock, err := s.configs.LockStore(ctx, request)
	if err != nil || lock.State == api.StoreLock_held {
		return lock, err
	}
	if waiting != nil {
		waiting(lock.Behind)
	}
	switch lock, err = s.await(ctx, session, lock.Id, api.StoreLock_waiting); {
	case err != nil && ctx.Err() != nil:
		return nil, s.gaveUp(err)
	case err == nil && lock.Cause != nil:
		return nil, lock.Cause
	}
	return lock, err
}

// await returns a lock once it is beyond a state, through any outage that its session survives.
func (s *Config) await(ctx context.Context, session *Session, id uint64, state api.StoreLock_State) (*api.StoreLock, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(session.ctx, func() { cancel(session.Err()) })()
	for {
		lock, err := s.configs.AwaitStoreLock(ctx, &api.AwaitStoreLockRequest{Store: s.name, Id: id, State: state})
		if err != nil && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if !transient(err) {
			return lock, err
		}
	}
}

func closeSoon(session *Session) {
	ctx, cancel := context.WithTimeout(context.Background(), abandonWait)
	defer cancel()
	_ = session.Close(ctx) // Otherwise its lease runs out.
}

func (l *ConfigLock) listen() {
	ended, err := l.store.await(l.ctx, l.session, l.id, api.StoreLock_held)
	if err == nil && ended.Cause != nil {
		err = ended.Cause
	}
	l.cancel(cmp.Or(err, errUnlocked))
	l.close()
}

// Token returns the fencing token, which is above that of every earlier grant.
func (l *ConfigLock) Token() uint64 { return l.token }

// Context ends with the lock. Its cause says why: ErrPreempted, ErrHoldTimeout, ErrForceReleased,
// ErrSessionExpired, or after a commit or Unlock, ErrNotHeld.
func (l *ConfigLock) Context() context.Context { return l.ctx }

// Edit makes all of the edits in the candidate, or none. Edits of over 4 MiB travel in pieces, and
// if one of those fails, the lock is given up.
func (l *ConfigLock) Edit(ctx context.Context, edits ...Edit) error {
	encoded, err := encodeEdits(edits)
	if err != nil {
		return err
	}
	batches, err := batchEdits(encoded)
	if err != nil {
		return err
	}
	return l.send(ctx, batches)
}

func (l *ConfigLock) send(ctx context.Context, batches [][]*api.ConfigEdit) error {
	for _, batch := range batches {
		if _, err := l.store.configs.EditCandidate(ctx, &api.EditCandidateRequest{Store: l.store.name, Token: l.token, Edits: batch}); err != nil {
			if len(batches) > 1 {
				l.close()
			}
			return err
		}
	}
	return nil
}

// Validate fails as Commit would, and otherwise returns what it would change.
func (l *ConfigLock) Validate(ctx context.Context, options CommitOptions) (*api.ConfigDiff, error) {
	return l.store.configs.ValidateCandidate(ctx, &api.CommitCandidateRequest{Store: l.store.name, Token: l.token, Options: options.encode()})
}

// Commit makes the candidate the running tree. The result says whether that freed the lock. If it
// is refused, the lock and the edits stay.
func (l *ConfigLock) Commit(ctx context.Context, options CommitOptions) (*api.ConfigCommit, error) {
	commit, err := l.store.configs.CommitCandidate(ctx, &api.CommitCandidateRequest{Store: l.store.name, Token: l.token, Options: options.encode()})
	if commit.GetUnlocked() {
		l.committed.Store(true)
		l.cancel(errUnlocked)
	}
	return commit, err
}

// Discard drops the edits, and keeps the lock.
func (l *ConfigLock) Discard(ctx context.Context) error {
	_, err := l.store.configs.DiscardCandidate(ctx, &api.DiscardCandidateRequest{Store: l.store.name, Token: l.token})
	return err
}

// Unlock frees the lock and discards what was not committed. It succeeds if a commit has freed
// the lock already, and reports a lock that was lost.
func (l *ConfigLock) Unlock(ctx context.Context) (err error) {
	switch cause := context.Cause(l.ctx); {
	case l.committed.Load() || errors.Is(cause, errUnlocked):
	case cause != nil:
		err = cause
	default:
		_, err = l.store.configs.UnlockStore(ctx, &api.UnlockStoreRequest{Store: l.store.name, Id: l.id})
	}
	l.cancel(cmp.Or(err, errUnlocked))
	l.close()
	return err
}
