package lock

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Forever is the wait that keeps a claim in the queue until it is granted or released.
const Forever time.Duration = -1

// Acquire claims a lock for an open session, and returns the claim, held or waiting. The caller
// gives up claim, having set its Session, Space and Name, and any of Id, Limit, Priority, MaxHold,
// Fenced and Value. With a wait of zero it is granted now or changes nothing.
func (s *State) Acquire(tx *txn.Tx, claim *statepb.Claim, wait time.Duration) (*statepb.Claim, error) {
	claim.Limit = max(claim.Limit, 1)
	holders, _ := s.front(IDOf(claim))
	if err := s.admit(claim, holders); err != nil {
		return nil, err
	}
	free := len(holders) < int(claim.Limit)
	var victim *statepb.Claim
	if !free {
		victim = s.victim(claim, holders)
		if wait == 0 && !victim.GetFenced() {
			return nil, s.HeldError(holders[0])
		}
	}

	s.lastOrder++
	claim.Order = s.lastOrder
	if claim.Id == 0 {
		claim.Id = limits.ClaimID + claim.Order
	}
	if free {
		s.grant(tx, nil, claim)
		return claim, nil
	}
	claim.State, claim.WallSince = api.Claim_waiting, tx.Wall.UnixNano()
	if wait > 0 {
		claim.Deadline = int64(tx.Now + wait)
	}
	s.putClaim(nil, claim)
	emitClaim(tx, claim, "queued")
	if victim != nil {
		s.Revoke(tx, victim, &api.Error{Code: api.Error_preempted, Message: fmt.Sprintf(
			"%s was pre-empted by %s: priority %d is above %d", title(claim), s.Owner(claim), claim.GetPriority(), victim.GetPriority())})
		claim, _ = s.claims.Get(KeyOf(claim))
	}
	return claim, nil
}

// Release removes a claim in any state, and grants what that frees.
func (s *State) Release(tx *txn.Tx, claim *statepb.Claim) {
	s.remove(tx, claim, nil)
	s.grantNext(tx, IDOf(claim))
}

// End takes a claim out of its lock at once, and keeps it for a while to tell its session why.
func (s *State) End(tx *txn.Tx, claim *statepb.Claim, cause *api.Error) {
	s.lose(tx, claim, api.Claim_ended, tx.Now+limits.EndedClaimAge, cause)
	s.grantNext(tx, IDOf(claim))
}

// Revoke tells a holder to let go. A fenced claim ends at once; any other still excludes others
// until it is released or its session's present lease ends, which no renewal moves.
func (s *State) Revoke(tx *txn.Tx, claim *statepb.Claim, cause *api.Error) {
	s.revoke(tx, claim, cause)
	s.grantNext(tx, IDOf(claim))
}

func (s *State) admit(claim *statepb.Claim, holders []*statepb.Claim) error {
	if earlier, ok := s.claims.Get(KeyOf(claim)); ok {
		if earlier.Cause.GetCode() == api.Error_cancelled {
			return earlier.Cause
		}
		return api.Errorf(api.Error_exists, "session %d already has a claim %d", claim.Session, claim.Id)
	}
	if s.claims.Len() >= limits.Claims {
		return api.Errorf(api.Error_too_large, "the cluster has %d claims on locks, which is the limit", limits.Claims)
	}
	if len(holders) > 0 && holders[0].Limit != claim.Limit {
		return api.Errorf(api.Error_conflict, "%s is in use with a limit of %d holders, not %d; every claim must give the same limit",
			title(claim), holders[0].Limit, claim.Limit)
	}
	return nil
}

// victim returns the holder that claim pre-empts: the latest of the lowest priority below its own.
// There is none if holders that are already revoked will make room for it.
func (s *State) victim(claim *statepb.Claim, holders []*statepb.Claim) (victim *statepb.Claim) {
	leaving := 0
	for _, holder := range holders {
		switch {
		case holder.State == api.Claim_revoked:
			leaving++
		case holder.Priority == nil || *holder.Priority >= claim.GetPriority():
		case victim == nil || *holder.Priority <= *victim.Priority:
			victim = holder
		}
	}
	for _, ahead := range s.queues.From(place{lock: IDOf(claim), rank: 1}) {
		if leaving == 0 || IDOf(ahead) != IDOf(claim) || ahead.GetPriority() < claim.GetPriority() {
			break
		}
		leaving--
	}
	if leaving > 0 {
		return nil
	}
	return victim
}

func (s *State) grantAll(tx *txn.Tx, locks []ID) {
	for _, id := range locks {
		s.grantNext(tx, id)
	}
}

func (s *State) grantNext(tx *txn.Tx, id ID) {
	for holders, next := s.front(id); next != nil && len(holders) < int(next.Limit); holders, next = s.front(id) {
		s.grant(tx, next, next.CloneVT())
	}
}

// grant stores claim, which is not yet shared, as the holder that replaces waiting.
func (s *State) grant(tx *txn.Tx, waiting, claim *statepb.Claim) {
	s.lastToken++
	claim.State, claim.Token, claim.WallSince, claim.Deadline = api.Claim_held, s.lastToken, tx.Wall.UnixNano(), 0
	if claim.MaxHold > 0 {
		claim.Deadline = int64(tx.Now) + claim.MaxHold
	}
	s.putClaim(waiting, claim)
	s.announce(tx, claim, "granted")
}

func (s *State) revoke(tx *txn.Tx, claim *statepb.Claim, cause *api.Error) {
	if claim.Fenced {
		s.lose(tx, claim, api.Claim_ended, tx.Now+limits.EndedClaimAge, cause)
		return
	}
	session, _ := s.sessions.Get(claim.Session)
	s.lose(tx, claim, api.Claim_revoked, time.Duration(session.Deadline), cause)
}

// lose takes a claim from its session, and marks the session so that it is told.
func (s *State) lose(tx *txn.Tx, old *statepb.Claim, state api.Claim_State, deadline time.Duration, cause *api.Error) {
	claim := old.CloneVT()
	claim.State, claim.Deadline, claim.Cause = state, int64(deadline), cause
	s.putClaim(old, claim)

	session, _ := s.sessions.Get(claim.Session)
	session = session.CloneVT()
	session.LostRevision = s.announce(tx, claim, state.String())
	s.sessions.Set(session.Id, session)
}

// remove deletes a claim. The cause is nil if its owner asked for that.
func (s *State) remove(tx *txn.Tx, claim *statepb.Claim, cause *api.Error) {
	s.putClaim(claim, nil)
	if claim.State == api.Claim_ended {
		return
	}
	kind := "released"
	if cause != nil {
		kind = "expired"
	} else if claim.State == api.Claim_waiting {
		kind = "cancelled"
	}
	s.announce(tx, &statepb.Claim{
		Session: claim.Session, Id: claim.Id, Space: claim.Space, Name: claim.Name,
		Token: claim.Token, State: api.Claim_ended, Cause: cause,
	}, kind)
}

func (s *State) expireClaim(tx *txn.Tx, claim *statepb.Claim) {
	switch claim.State {
	case api.Claim_waiting:
		s.remove(tx, claim, &api.Error{Code: api.Error_held, Message: "the wait ran out"})
	case api.Claim_held:
		s.revoke(tx, claim, &api.Error{Code: api.Error_hold_timeout, Message: fmt.Sprintf(
			"%s was held for %v, the most that its holder asked for", title(claim), time.Duration(claim.MaxHold))})
	case api.Claim_revoked, api.Claim_ended:
		s.remove(tx, claim, claim.Cause)
	}
}

// announce tells watchers, and the owner of a store or host, of a change, and returns its revision.
func (s *State) announce(tx *txn.Tx, claim *statepb.Claim, kind string) uint64 {
	if claim.Space != statepb.Claim_named {
		s.changes = append(s.changes, claim)
	}
	return emitClaim(tx, claim, kind)
}

func emitClaim(tx *txn.Tx, claim *statepb.Claim, kind string) uint64 {
	key := claim.Name
	if claim.Space != statepb.Claim_named {
		key = claim.Space.String() + ":" + key
	}
	return tx.Emit(txn.Event{
		Topic: api.Event_lock, Key: key, Kind: kind, Detail: claim.Cause.GetMessage(),
		Session: claim.Session, Claim: claim.Id, Token: claim.Token,
	})
}
