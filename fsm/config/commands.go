package config

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// Apply runs a client's command, whose form was checked before it entered the log. It calls
// settle to have Changed told of what it did to the locks, where its result depends on that.
func (s *State) Apply(tx *txn.Tx, command *statepb.ConfigCommand, settle func(*txn.Tx)) (txn.Value, error) {
	edits, err := configtree.DecodeEdits(command.Edits)
	if err != nil {
		return nil, txn.ErrUnknownCommand
	}
	if store, judged := Subject(command); judged && s.Store(store).Schema.GetRevision() != command.Verdict.GetSchema() {
		return nil, errStale()
	}
	switch op := command.Op.(type) {
	case *statepb.ConfigCommand_Write:
		return s.write(tx, command, edits, settle)
	case *statepb.ConfigCommand_SetSchema:
		return s.setSchema(tx, op.SetSchema, command.Verdict)
	case *statepb.ConfigCommand_Grant:
		return nil, s.grantReserved(tx, op.Grant, command.Verdict)
	case *statepb.ConfigCommand_Confirm:
		return s.confirm(tx, op.Confirm)
	case *statepb.ConfigCommand_Drop:
		return s.drop(tx, op.Drop.Store)
	case *statepb.ConfigCommand_Lock:
		return s.lock(tx, command, edits, settle)
	case *statepb.ConfigCommand_Unlock:
		return s.unlock(tx, op.Unlock)
	case *statepb.ConfigCommand_ForceUnlock:
		if _, err := s.locks.ForceRelease(tx, lockOf(op.ForceUnlock.Store)); err != nil {
			return nil, err
		}
		settle(tx)
		return s.Describe(s.Store(op.ForceUnlock.Store), tx.Now), nil
	case *statepb.ConfigCommand_Edit:
		return s.edit(tx, op.Edit, edits, command.Verdict)
	case *statepb.ConfigCommand_Commit:
		return s.commitCandidate(tx, op.Commit, command.Verdict)
	case *statepb.ConfigCommand_Discard:
		return s.discard(tx, op.Discard)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

// planWrite returns the edits and the terms of a write that is admitted.
func (s *State) planWrite(actor string, st *Store, request *api.WriteConfigRequest, edits []configtree.Edit) ([]configtree.Edit, terms, error) {
	on := terms{CommitOptions: request.Options, author: actor, priority: request.Priority, rollback: request.Rollback != nil}
	if !st.Exists() && !slices.ContainsFunc(edits, func(e configtree.Edit) bool { return e.Value != nil }) {
		return nil, on, errNoStore(st.Name)
	}
	if on.rollback {
		target, err := s.Revision(st, *request.Rollback)
		if err != nil {
			return nil, on, err
		}
		edits = []configtree.Edit{{Op: configtree.Replace, Value: target.Tree}}
		if on.GetReason() == "" {
			on.CommitOptions = cmp.Or(request.Options.CloneVT(), &api.CommitOptions{})
			on.Reason = "rollback to revision " + strconv.FormatUint(target.Number, 10)
		}
	}
	return edits, on, s.admit(st, on)
}

// Preview returns what a write would commit now, whoever holds the lock.
func (s *State) Preview(actor string, request *api.WriteConfigRequest, edits []configtree.Edit) (*Proposal, error) {
	st := s.Store(request.Store)
	edits, on, err := s.planWrite(actor, st, request, edits)
	if err != nil {
		return nil, err
	}
	p := s.propose(st, on, edits, true)
	return p, p.apply()
}

// proposeWrite returns nil for a write that has to queue.
func (s *State) proposeWrite(actor string, request *api.WriteConfigRequest, edits []configtree.Edit) (*Proposal, error) {
	if request.Token == 0 {
		if s.queues(request.Store, request.Priority) {
			return nil, nil
		}
		return s.Preview(actor, request, edits)
	}
	t, err := s.held(actor, request.Store, request.Token)
	if err != nil {
		return nil, err
	}
	if t.candidate != nil {
		return nil, api.Errorf(api.Error_conflict, "the candidate of store %s has edits; commit or discard them first", t.Store)
	}
	request.Priority = t.Priority
	return s.Preview(actor, request, edits)
}

// write needs no claim on a free store: nothing can come between its lock and its unlock.
func (s *State) write(tx *txn.Tx, command *statepb.ConfigCommand, edits []configtree.Edit, settle func(*txn.Tx)) (*api.ConfigCommit, error) {
	request := command.GetWrite()
	if err := s.checkSession(tx, request.Session); err != nil {
		return nil, err
	}
	// A write that fails pre-empts nobody.
	p, err := accept(command.Verdict)(s.proposeWrite(tx.Actor, request, edits))
	switch holder := s.holder(request.Store); {
	case err != nil:
		return nil, err
	case request.Token != 0:
		return s.commitHeld(tx, holder, p.Tree, p.on), nil
	case holder == nil:
		return s.commit(tx, p.Store, p.Tree, p.on), nil
	}
	t := &statepb.ConfigTicket{
		Store: request.Store, Session: request.Session, Priority: request.Priority, Edits: command.Edits, Verdict: command.Verdict, Write: request,
	}
	claimed, err := s.claim(tx, t, &statepb.Claim{Priority: new(request.Priority)}, waitOf(request.Wait, request.Session), settle)
	switch {
	case err != nil:
		return nil, err
	case claimed.Commit == nil:
		return &api.ConfigCommit{Waiting: claimed}, nil
	}
	return claimed.Commit, nil
}

// proposeLock returns nil for a request that has to queue.
func (s *State) proposeLock(request *api.LockStoreRequest, edits []configtree.Edit) (*Proposal, error) {
	if s.queues(request.Store, request.Priority) {
		return nil, nil
	}
	p := s.propose(s.Store(request.Store), terms{priority: request.Priority}, edits, false)
	return p, p.apply()
}

func (s *State) lock(tx *txn.Tx, command *statepb.ConfigCommand, edits []configtree.Edit, settle func(*txn.Tx)) (*api.StoreLock, error) {
	request := command.GetLock()
	if err := s.checkSession(tx, request.Session); err != nil {
		return nil, err
	}
	if _, err := accept(command.Verdict)(s.proposeLock(request, edits)); err != nil {
		return nil, err
	}
	claim := &statepb.Claim{MaxHold: int64(request.Timeout.AsDuration())}
	if request.Session == 0 && request.Timeout == nil {
		claim.MaxHold = int64(limits.ConfigHold)
	}
	if !request.Plain {
		claim.Priority = new(request.Priority)
	}
	wait := request.Wait.AsDuration()
	if len(edits) > 0 {
		wait = waitOf(request.Wait, request.Session)
	}
	return s.claim(tx, &statepb.ConfigTicket{
		Store: request.Store, Session: request.Session, Priority: request.Priority, Edits: command.Edits, Verdict: command.Verdict,
		EndsAtCommit: request.UnlockAfterCommit || claim.MaxHold > 0,
	}, claim, wait, settle)
}

func (s *State) checkSession(tx *txn.Tx, id uint64) (err error) {
	if id != 0 {
		_, err = s.locks.Owned(tx.Actor, id)
	}
	return err
}

// queues reports whether a store has a holder that the priority does not pre-empt.
func (s *State) queues(store string, priority uint32) bool {
	holder := s.locks.Holder(lockOf(store))
	return holder != nil && (holder.Priority == nil || *holder.Priority >= priority)
}

// waitOf returns how long edits stay in the queue.
func waitOf(asked *durationpb.Duration, session uint64) time.Duration {
	switch {
	case asked != nil:
		return asked.AsDuration()
	case session == 0:
		return limits.ConfigWait
	}
	return lock.Forever
}

func (s *State) unlock(tx *txn.Tx, request *api.UnlockStoreRequest) (*api.StoreLock, error) {
	t, err := s.ticket(tx.Actor, request.Store, request.Id)
	if err != nil {
		return nil, err
	}
	if t.Lock.State != api.StoreLock_ended {
		t = s.end(tx, t, nil, nil)
	}
	if t.Lock.Cause != nil {
		return nil, t.Lock.Cause
	}
	return t.Lock, nil
}

// proposeDraft returns what edits make of the holder's candidate.
func (s *State) proposeDraft(t *ticket, edits []configtree.Edit, commits bool) (*Proposal, error) {
	p := s.propose(s.Store(t.Store), terms{}, edits, commits)
	p.Before, p.drafts = cmp.Or(t.candidate, p.Before), t.Drafts
	return p, p.apply()
}

func (s *State) proposeEdit(actor string, request *api.EditCandidateRequest, edits []configtree.Edit) (*Proposal, error) {
	t, err := s.held(actor, request.Store, request.Token)
	if err != nil {
		return nil, err
	}
	return s.proposeDraft(t, edits, false)
}

func (s *State) edit(tx *txn.Tx, request *api.EditCandidateRequest, edits []configtree.Edit, verdict *statepb.Verdict) (*api.StoreLock, error) {
	p, err := accept(verdict)(s.proposeEdit(tx.Actor, request, edits))
	if err != nil {
		return nil, err
	}
	t := s.holder(request.Store)
	s.putTicket(t, t.withCandidate(p.Store.Running.Tree, p.Tree))
	return t.Lock, nil
}

func (s *State) discard(tx *txn.Tx, request *api.DiscardCandidateRequest) (*api.StoreLock, error) {
	t, err := s.held(tx.Actor, request.Store, request.Token)
	if err != nil {
		return nil, err
	}
	s.putTicket(t, t.withCandidate(nil, nil))
	return t.Lock, nil
}

// PreviewCommit returns what committing the candidate would.
func (s *State) PreviewCommit(actor string, request *api.CommitCandidateRequest) (*Proposal, error) {
	t, err := s.held(actor, request.Store, request.Token)
	if err != nil {
		return nil, err
	}
	p, err := s.proposeDraft(t, nil, true)
	p.on = terms{CommitOptions: request.Options, author: actor, priority: t.Priority}
	return p, cmp.Or(err, s.admit(p.Store, p.on))
}

func (s *State) commitCandidate(tx *txn.Tx, request *api.CommitCandidateRequest, verdict *statepb.Verdict) (*api.ConfigCommit, error) {
	p, err := accept(verdict)(s.PreviewCommit(tx.Actor, request))
	if err != nil {
		return nil, err
	}
	return s.commitHeld(tx, s.holder(request.Store), configtree.Share(p.Store.Running.Tree, p.Tree), p.on), nil
}

// commitHeld commits under a lock, which that leaves clean or ends.
func (s *State) commitHeld(tx *txn.Tx, t *ticket, tree *configtree.Node, on terms) *api.ConfigCommit {
	result := s.commit(tx, s.Store(t.Store), tree, on)
	if result.Unlocked = t.EndsAtCommit; result.Unlocked {
		s.end(tx, t, nil, result)
	} else {
		s.putTicket(t, t.withCandidate(nil, nil))
	}
	return result
}
