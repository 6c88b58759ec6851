package service

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/replica"
)

// Locks serves api.Locks.
type Locks struct{ *Core }

// OpenSession starts a lease.
func (s Locks) OpenSession(ctx context.Context, request *api.OpenSessionRequest) (*api.Session, error) {
	if request.Ttl == nil {
		request.Ttl = durationpb.New(limits.DefaultSessionTTL)
	}
	if err := cmp.Or(
		limits.CheckDuration("a session's TTL", request.Ttl.AsDuration(), limits.MinSessionTTL, limits.MaxSessionTTL),
		limits.CheckText("the session's name", request.Name, limits.LockNameBytes),
	); err != nil {
		return nil, err
	}
	return replica.As[api.Session](s.commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_Open{Open: request}}))
}

// RenewSession starts a lease again.
func (s Locks) RenewSession(ctx context.Context, request *api.SessionRequest) (*api.Session, error) {
	return replica.As[api.Session](s.commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_Renew{Renew: request}}))
}

// CloseSession ends a lease.
func (s Locks) CloseSession(ctx context.Context, request *api.SessionRequest) (*api.Session, error) {
	return replica.As[api.Session](s.commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_Close{Close: request}}))
}

// AwaitSession waits until a session loses a claim.
func (s Locks) AwaitSession(ctx context.Context, request *api.AwaitSessionRequest) (described *api.Session, err error) {
	err = s.await(ctx, replica.Interest{Session: request.Session}, func(state *fsm.State) (bool, error) {
		session, err := state.Locks.Owned(CallOf(ctx).Caller.Name, request.Session)
		if err == nil && session.LostRevision > request.After {
			described = state.Locks.DescribeSession(session, s.Replica.Now())
		}
		return described != nil, err
	})
	return described, err
}

// Acquire claims a lock.
func (s Locks) Acquire(ctx context.Context, request *api.AcquireRequest) (*api.Claim, error) {
	if err := checkAcquire(request); err != nil {
		return nil, err
	}
	return replica.As[api.Claim](s.commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_Acquire{Acquire: request}}))
}

// AwaitClaim waits until a claim is granted, or leaves the queue.
func (s Locks) AwaitClaim(ctx context.Context, request *api.ClaimRequest) (described *api.Claim, err error) {
	err = s.await(ctx, replica.Interest{Session: request.Session, Claim: request.Claim}, func(state *fsm.State) (bool, error) {
		if _, err := state.Locks.Owned(CallOf(ctx).Caller.Name, request.Session); err != nil {
			return false, err
		}
		claim, ok := state.Locks.Claim(lock.Key{Session: request.Session, Claim: request.Claim})
		if !ok {
			return false, api.Errorf(api.Error_held, "claim %d is no longer in the queue: its wait ran out, or it has ended", request.Claim)
		}
		described = state.Locks.Describe(claim, s.Replica.Now())
		return claim.State != api.Claim_waiting, nil
	})
	return described, err
}

// Release ends a claim.
func (s Locks) Release(ctx context.Context, request *api.ReleaseRequest) (*api.Claim, error) {
	if request.Claim == 0 || (request.Cancel && request.Claim >= limits.ClaimID) {
		return nil, api.Errorf(api.Error_invalid, "claim %d cannot be released that way; give the id that Acquire took or returned", request.Claim)
	}
	return replica.As[api.Claim](s.commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_Release{Release: request}}))
}

// ForceRelease revokes a lock's holders.
func (s Locks) ForceRelease(ctx context.Context, request *api.LockRequest) (*api.Lock, error) {
	if err := checkLockName(request.Name); err != nil {
		return nil, err
	}
	return replica.As[api.Lock](s.commit(ctx, &statepb.LockCommand{Op: &statepb.LockCommand_ForceRelease{ForceRelease: request}}))
}

// GetLock reads one lock.
func (s Locks) GetLock(ctx context.Context, request *api.LockRequest) (*api.Lock, error) {
	if err := checkLockName(request.Name); err != nil {
		return nil, err
	}
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	described := state.Locks.DescribeLock(lock.ID{Name: request.Name}, s.Replica.Now())
	described.Revision = state.Revision()
	return described, nil
}

// ListLocks reads the locks that are in use.
func (s Locks) ListLocks(ctx context.Context, request *api.ListLocksRequest) (*api.ListLocksResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	locks := state.Locks.DescribeLocks(request.Prefix, s.Replica.Now())
	for _, described := range locks {
		described.Revision = state.Revision()
	}
	return &api.ListLocksResponse{Locks: locks, Revision: state.Revision()}, nil
}

func (s Locks) commit(ctx context.Context, command *statepb.LockCommand) (txn.Value, error) {
	return s.write(ctx, &statepb.Command{Op: &statepb.Command_Lock{Lock: command}})
}

func checkAcquire(request *api.AcquireRequest) error {
	switch {
	case request.Claim >= limits.ClaimID:
		return api.Errorf(api.Error_invalid, "a claim's id must be below %d", limits.ClaimID)
	case request.Limit > limits.LockHolders:
		return api.Errorf(api.Error_too_large, "a lock can have at most %d holders, not %d", limits.LockHolders, request.Limit)
	case len(request.Value) > limits.LockValueBytes:
		return api.Errorf(api.Error_too_large, "the value is %d bytes long; the limit is %d", len(request.Value), limits.LockValueBytes)
	}
	return cmp.Or(
		checkLockName(request.Name),
		limits.CheckDuration("the wait", request.Wait.AsDuration(), 0, limits.Duration),
		limits.CheckDuration("the longest hold", request.MaxHold.AsDuration(), 0, limits.Duration),
	)
}

func checkLockName(name string) error {
	if name == "" {
		return api.Errorf(api.Error_invalid, "a lock needs a name")
	}
	return limits.CheckText("the lock's name", name, limits.LockNameBytes)
}
