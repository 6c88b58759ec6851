package config

import (
	"fmt"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// ticket follows one claim on a store's lock. It must not be changed once it is stored.
type ticket struct {
	*statepb.ConfigTicket
	// candidate is nil unless the holder's edits differ from the running tree.
	candidate *configtree.Node
}

func lockOf(store string) lock.ID { return lock.ID{Space: statepb.Claim_store, Name: store} }

// ticketID is small and unique, as the cluster chooses the ids of these claims.
func ticketID(claim *statepb.Claim) uint64 { return claim.Id - limits.ClaimID }

func (t *ticket) key() lock.Key {
	return lock.Key{Session: t.Session, Claim: t.Lock.Id + limits.ClaimID}
}

// advance returns a copy in a later state, without what only a waiting ticket has.
func (t *ticket) advance(state api.StoreLock_State) *ticket {
	next := &ticket{ConfigTicket: t.CloneVT()}
	next.Lock.State, next.Edits, next.Write, next.Verdict, next.Reserved = state, nil, nil, nil, false
	return next
}

// withCandidate returns a copy that would commit tree in place of running.
func (t *ticket) withCandidate(running, tree *configtree.Node) *ticket {
	if configtree.Equal(running, tree) {
		tree = nil
	}
	next := &ticket{t.CloneVT(), tree}
	next.Drafts++
	return next
}

// putTicket replaces old, which may be nil and has not ended, with t.
func (s *State) putTicket(old, t *ticket) {
	if old != nil {
		s.queuedBytes -= len(old.Edits)
	}
	s.queuedBytes += len(t.Edits)
	if t.Reserved {
		s.reserved.Set(t.Store, t)
	} else if old != nil && old.Reserved {
		s.reserved.Delete(t.Store)
	}
	s.tickets.Set(t.Lock.Id, t)
	if t.Lock.Token != 0 {
		s.byToken.Set(t.Lock.Token, t)
	}
	if t.Lock.State == api.StoreLock_ended {
		s.endedCount++
		s.ended.Move(t.Lock.Id, 0, time.Duration(t.Expires))
	}
}

// forgetEnded keeps the ended tickets within their age and number.
func (s *State) forgetEnded(now time.Duration) {
	for next, ok := s.ended.Next(); ok && (next <= now || s.endedCount > limits.ConfigEndedLocks); next, ok = s.ended.Next() {
		id, _ := s.ended.Due(next)
		t, _ := s.tickets.Get(id)
		s.ended.Move(id, next, 0)
		s.tickets.Delete(id)
		s.byToken.Delete(t.Lock.Token)
		s.endedCount--
	}
}

func (s *State) holder(store string) *ticket {
	claim := s.locks.Holder(lockOf(store))
	if claim == nil {
		return nil
	}
	t, _ := s.tickets.Get(ticketID(claim))
	return t
}

// held returns the ticket of a fencing token, or why the actor may not write with it.
func (s *State) held(actor, store string, token uint64) (*ticket, error) {
	t, known := s.byToken.Get(token)
	if known = known && t.Store == store && t.Actor == actor; known && t.Lock.State == api.StoreLock_held {
		return t, nil
	}
	refusal := &api.Error{Code: api.Error_not_held, Message: fmt.Sprintf("token %d does not hold the lock on store %q", token, store)}
	if known && t.Lock.Cause != nil {
		refusal = &api.Error{Code: t.Lock.Cause.Code, Message: fmt.Sprintf("token %d is stale: %s", token, t.Lock.Cause.Message)}
	} else if holder := s.locks.Holder(lockOf(store)); holder != nil {
		refusal.Message += "; " + s.locks.Owner(holder) + " does"
	}
	return nil, refusal
}

// claim queues a new ticket for the lock, and returns it as it is once that has settled. Changed
// sees to the grant, even one that is made at once.
func (s *State) claim(tx *txn.Tx, t *statepb.ConfigTicket, claim *statepb.Claim, wait time.Duration, settle func(*txn.Tx)) (*api.StoreLock, error) {
	holder := s.locks.Holder(lockOf(t.Store))
	queues := s.queues(t.Store, t.Priority)
	t.Actor, t.Base, t.Lock = tx.Actor, s.Store(t.Store).Running.Number, &api.StoreLock{}
	switch {
	case queues && wait == 0:
		return nil, s.locks.HeldError(holder)
	case queues && s.queuedBytes+len(t.Edits) > limits.ConfigQueuedBytes:
		return nil, api.Errorf(api.Error_too_large, "%d MiB of edits are waiting for locks, which is the limit", limits.ConfigQueuedBytes>>20)
	case queues:
		t.Lock.Behind = s.locks.Owner(holder)
	}
	if t.OwnSession = t.Session == 0; t.OwnSession {
		t.Session = s.locks.Open(tx, "", 0).Id
	}
	claim.Session, claim.Space, claim.Name, claim.Fenced = t.Session, statepb.Claim_store, t.Store, true
	claim, err := s.locks.Acquire(tx, claim, wait)
	if err != nil {
		if t.OwnSession {
			s.locks.Close(tx, t.Session)
		}
		return nil, err
	}
	t.Lock.Id = ticketID(claim)
	s.putTicket(nil, &ticket{ConfigTicket: t})
	settle(tx)
	settled, err := s.ticket(t.Actor, t.Store, t.Lock.Id)
	if err != nil {
		return nil, err
	}
	if settled.Lock.Cause != nil {
		return nil, settled.Lock.Cause
	}
	return settled.Lock, nil
}

// Changed acts on a claim on a store that the locks have granted or ended.
func (s *State) Changed(tx *txn.Tx, change *statepb.Claim) {
	t, ok := s.tickets.Get(ticketID(change))
	if !ok || t.Lock.State == api.StoreLock_ended {
		return
	}
	if change.State == api.Claim_ended {
		s.end(tx, t, explain(t, change.Cause), nil)
	} else if claim, _ := s.locks.Claim(t.key()); claim.GetState() == api.Claim_held {
		s.grant(tx, t, t.Verdict)
	}
}

// explain puts the cause of a claim's end in words that stand alone.
func explain(t *ticket, cause *api.Error) *api.Error {
	switch {
	case cause == nil || cause.Code == api.Error_session_expired:
		return &api.Error{Code: api.Error_session_expired, Message: fmt.Sprintf("the claim on store %q ended with its session", t.Store)}
	case cause.Code == api.Error_held:
		return &api.Error{Code: api.Error_held, Message: fmt.Sprintf("the wait for store %q ran out, behind %s", t.Store, t.Lock.Behind)}
	}
	return cause
}

// end closes a ticket, with its candidate, and frees its claim if that is still there.
func (s *State) end(tx *txn.Tx, old *ticket, cause *api.Error, commit *api.ConfigCommit) *ticket {
	t := old.advance(api.StoreLock_ended)
	t.Lock.Cause, t.Lock.Commit, t.Expires = cause, commit, int64(tx.Now+limits.EndedClaimAge)
	s.putTicket(old, t)
	s.forgetEnded(tx.Now)
	if claim, ok := s.locks.Claim(t.key()); ok {
		s.locks.Release(tx, claim)
	}
	if t.OwnSession {
		s.locks.Close(tx, t.Session)
	}
	return t
}

// grant gives a ticket the lock that its claim holds. Its edits enter the candidate, or are
// committed if it is a write. If they lack a verdict, the lock is only reserved until one comes.
func (s *State) grant(tx *txn.Tx, waiting *ticket, verdict *statepb.Verdict) {
	// The grant is the work of the ticket's author, not of whoever freed the lock.
	defer func(actor string) { tx.Actor = actor }(tx.Actor)
	tx.Actor = waiting.Actor

	st := s.Store(waiting.Store)
	p, err := accept(verdict)(s.proposeGrant(st, waiting))
	switch {
	case api.HasCode(err, api.Error_stale):
		s.reserve(tx, waiting)
	case err != nil:
		s.end(tx, waiting, api.AsError(err), nil)
	case waiting.Write != nil:
		s.end(tx, waiting, nil, s.commit(tx, st, p.Tree, p.on))
	default:
		if p.on.overrides(st.Revert) {
			st = s.revert(tx, st, "pre-empted by "+waiting.Actor)
		}
		claim, _ := s.locks.Claim(waiting.key())
		t := waiting.advance(api.StoreLock_held).withCandidate(st.Running.Tree, p.Tree)
		t.Lock.Token, t.Lock.Revision = claim.Token, st.Running.Number
		s.putTicket(waiting, t)
	}
}

// proposeGrant returns what a ticket's edits make of the latest tree.
func (s *State) proposeGrant(st *Store, t *ticket) (*Proposal, error) {
	edits, err := configtree.DecodeEdits(t.Edits)
	on := terms{author: t.Actor, priority: t.Priority}
	if err == nil && t.Write != nil {
		edits, on, err = s.planWrite(t.Actor, st, t.Write, edits)
	}
	if err != nil {
		return nil, err
	}
	p := s.propose(st, on, edits, t.Write != nil)
	if t.Lock.Behind == "" || len(edits) == 0 {
		return p, p.apply()
	}
	if p.Base, err = s.Revision(st, t.Base); err != nil {
		p.Base = &Revision{Number: t.Base}
		return nil, p.Conflict(nil) // A base that is no longer kept may differ anywhere.
	}
	// What conflicts depends on the schema, if there is one, so the verdict says.
	if st.Schema != nil && p.apply() == nil {
		return p, nil
	}
	var conflicts []configtree.Path
	if p.Tree, conflicts = configtree.Rebase(p.Base.Tree, p.Before, edits); conflicts != nil {
		return nil, p.Conflict(conflicts...)
	}
	return p, nil
}
