package lock

import (
	"fmt"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Apply runs a client's command. Its form has been checked before it entered the log.
func (s *State) Apply(tx *txn.Tx, command *statepb.LockCommand) (txn.Value, error) {
	switch op := command.Op.(type) {
	case *statepb.LockCommand_Open:
		return s.open(tx, op.Open)
	case *statepb.LockCommand_Renew:
		return s.renew(tx, op.Renew.Session)
	case *statepb.LockCommand_Close:
		return s.close(tx, op.Close.Session)
	case *statepb.LockCommand_Acquire:
		return s.acquire(tx, op.Acquire)
	case *statepb.LockCommand_Release:
		return s.release(tx, op.Release)
	case *statepb.LockCommand_ForceRelease:
		return s.ForceRelease(tx, ID{Name: op.ForceRelease.Name})
	case *statepb.LockCommand_OpenNetconf:
		return s.openNetconf(tx, op.OpenNetconf)
	case *statepb.LockCommand_EndNetconf:
		return s.endNetconf(tx, op.EndNetconf)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

// ForceRelease revokes every holder of a lock in the actor's name, and returns the lock after that.
func (s *State) ForceRelease(tx *txn.Tx, id ID) (*api.Lock, error) {
	holders, _ := s.front(id)
	if len(holders) == 0 {
		return nil, api.Errorf(api.Error_not_found, "nobody holds a lock on %q", id.Name)
	}
	for _, holder := range holders {
		if holder.State == api.Claim_held {
			s.Revoke(tx, holder, &api.Error{
				Code: api.Error_force_released, Message: fmt.Sprintf("%s was released by force by %s", title(holder), tx.Actor),
			})
		}
	}
	return s.DescribeLock(id, tx.Now), nil
}

func (s *State) acquire(tx *txn.Tx, request *api.AcquireRequest) (*api.Claim, error) {
	if _, err := s.Owned(tx.Actor, request.Session); err != nil {
		return nil, err
	}
	wait := Forever
	if request.Wait != nil {
		wait = request.Wait.AsDuration()
	}
	claim, err := s.Acquire(tx, &statepb.Claim{
		Session: request.Session, Id: request.Claim, Name: request.Name, Limit: request.Limit,
		Priority: request.Priority, MaxHold: int64(request.MaxHold.AsDuration()), Value: request.Value,
	}, wait)
	if err != nil {
		return nil, err
	}
	return Brief(claim), nil
}

func (s *State) release(tx *txn.Tx, request *api.ReleaseRequest) (*api.Claim, error) {
	if _, err := s.Owned(tx.Actor, request.Session); err != nil {
		return nil, err
	}
	if claim, ok := s.claims.Get(Key{request.Session, request.Claim}); ok {
		s.Release(tx, claim)
		return Brief(claim), nil
	}
	if !request.Cancel {
		return nil, api.Errorf(api.Error_not_held, "session %d has no claim %d; it was released or lost earlier", request.Session, request.Claim)
	}
	tombstone := &statepb.Claim{
		Session: request.Session, Id: request.Claim, State: api.Claim_ended, Deadline: int64(tx.Now + limits.EndedClaimAge),
		Cause: &api.Error{Code: api.Error_cancelled, Message: "the claim was cancelled before it arrived"},
	}
	if s.claims.Len() < limits.Claims {
		s.putClaim(nil, tombstone)
	}
	return Brief(tombstone), nil
}
