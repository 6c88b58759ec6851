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
	switch op := command.Op.(type) {
	case *statepb.ConfigCommand_Write:
		return s.write(tx, op.Write, edits, command.Edits, settle)
	case *statepb.ConfigCommand_Confirm:
		return s.confirm(tx, op.Confirm)
	case *statepb.ConfigCommand_Drop:
		return s.drop(tx, op.Drop.Store)
	case *statepb.ConfigCommand_Lock:
		return s.lock(tx, op.Lock, edits, command.Edits, settle)
	case *statepb.ConfigCommand_Unlock:
		return s.unlock(tx, op.Unlock)
	case *statepb.ConfigCommand_ForceUnlock:
		if _, err := s.locks.ForceRelease(tx, lockOf(op.ForceUnlock.Store)); err != nil {
			return nil, err
		}
		settle(tx)
		return s.Describe(s.Store(op.ForceUnlock.Store), tx.Now), nil
	case *statepb.ConfigCommand_Edit:
		return s.edit(tx, op.Edit, edits)
	case *statepb.ConfigCommand_Commit:
		return s.commitCandidate(tx, op.Commit)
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

// Preview returns the tree that a write would commit now, whoever holds the lock.
func (s *State) Preview(actor string, st *Store, request *api.WriteConfigRequest, edits []configtree.Edit) (*configtree.Node, error) {
	tree, _, err := s.tryWrite(actor, st, request, edits)
	return tree, err
}

func (s *State) tryWrite(actor string, st *Store, request *api.WriteConfigRequest, edits []configtree.Edit) (*configtree.Node, terms, error) {
	edits, on, err := s.planWrite(actor, st, request, edits)
	if err != nil {
		return nil, on, err
	}
	tree, err := apply(s.start(st, on), edits)
	return tree, on, err
}

// write needs no claim on a free store: nothing can come between its lock and its unlock.
func (s *State) write(tx *txn.Tx, request *api.WriteConfigRequest, edits []configtree.Edit, encoded []byte, settle func(*txn.Tx)) (*api.ConfigCommit, error) {
	if err := s.checkSession(tx, request.Session); err != nil {
		return nil, err
	}
	st := s.Store(request.Store)
	if request.Token != 0 {
		return s.writeHeld(tx, st, request, edits)
	}
	holder := s.locks.Holder(lockOf(st.Name))
	wait := waitOf(request.Wait, request.Session)
	if holder == nil || preempts(request.Priority, holder) {
		// A write that fails pre-empts nobody.
		tree, on, err := s.tryWrite(tx.Actor, st, request, edits)
		if err != nil {
			return nil, err
		}
		if holder == nil {
			return s.commit(tx, st, tree, on), nil
		}
	}
	t := &statepb.ConfigTicket{Store: st.Name, Session: request.Session, Priority: request.Priority, Edits: encoded, Write: request}
	claimed, err := s.claim(tx, t, &statepb.Claim{Priority: new(request.Priority)}, wait, settle)
	switch {
	case err != nil:
		return nil, err
	case claimed.Commit == nil:
		return &api.ConfigCommit{Waiting: claimed}, nil
	}
	return claimed.Commit, nil
}

func (s *State) writeHeld(tx *txn.Tx, st *Store, request *api.WriteConfigRequest, edits []configtree.Edit) (*api.ConfigCommit, error) {
	t, err := s.held(tx.Actor, st.Name, request.Token)
	if err != nil {
		return nil, err
	}
	if t.candidate != nil {
		return nil, api.Errorf(api.Error_conflict, "the candidate of store %s has edits; commit or discard them first", st.Name)
	}
	request.Priority = t.Priority
	tree, on, err := s.tryWrite(tx.Actor, st, request, edits)
	if err != nil {
		return nil, err
	}
	return s.commitHeld(tx, t, tree, on), nil
}

func (s *State) lock(tx *txn.Tx, request *api.LockStoreRequest, edits []configtree.Edit, encoded []byte, settle func(*txn.Tx)) (*api.StoreLock, error) {
	if err := s.checkSession(tx, request.Session); err != nil {
		return nil, err
	}
	st := s.Store(request.Store)
	if holder := s.locks.Holder(lockOf(st.Name)); holder == nil || preempts(request.Priority, holder) {
		if _, err := apply(s.start(st, terms{priority: request.Priority}), edits); err != nil {
			return nil, err
		}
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
		Store: st.Name, Session: request.Session, Priority: request.Priority, Edits: encoded,
		EndsAtCommit: request.UnlockAfterCommit || claim.MaxHold > 0,
	}, claim, wait, settle)
}

func (s *State) checkSession(tx *txn.Tx, id uint64) (err error) {
	if id != 0 {
		_, err = s.locks.Owned(tx.Actor, id)
	}
	return err
}

func preempts(priority uint32, holder *statepb.Claim) bool {
	return holder.Priority != nil && *holder.Priority < priority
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

func (s *State) edit(tx *txn.Tx, request *api.EditCandidateRequest, edits []configtree.Edit) (*api.StoreLock, error) {
	t, err := s.held(tx.Actor, request.Store, request.Token)
	if err != nil {
		return nil, err
	}
	running := s.Store(t.Store).Running.Tree
	tree, err := apply(cmp.Or(t.candidate, running), edits)
	if err != nil {
		return nil, err
	}
	s.putTicket(t, t.withCandidate(running, tree))
	return t.Lock, nil
}

func (s *State) discard(tx *txn.Tx, request *api.DiscardCandidateRequest) (*api.StoreLock, error) {
	t, err := s.held(tx.Actor, request.Store, request.Token)
	if err != nil {
		return nil, err
	}
	s.putTicket(t, &ticket{ConfigTicket: t.ConfigTicket})
	return t.Lock, nil
}

// Validate returns the error that committing the candidate would.
func (s *State) Validate(actor string, request *api.CommitCandidateRequest) error {
	_, _, err := s.admitCandidate(actor, request)
	return err
}

func (s *State) admitCandidate(actor string, request *api.CommitCandidateRequest) (*ticket, terms, error) {
	t, err := s.held(actor, request.Store, request.Token)
	if err != nil {
		return nil, terms{}, err
	}
	on := terms{CommitOptions: request.Options, author: actor, priority: t.Priority}
	return t, on, s.admit(s.Store(t.Store), on)
}

func (s *State) commitCandidate(tx *txn.Tx, request *api.CommitCandidateRequest) (*api.ConfigCommit, error) {
	t, on, err := s.admitCandidate(tx.Actor, request)
	if err != nil {
		return nil, err
	}
	running := s.Store(t.Store).Running.Tree
	return s.commitHeld(tx, t, configtree.Share(running, cmp.Or(t.candidate, running)), on), nil
}

// commitHeld commits under a lock, which that leaves clean or ends.
func (s *State) commitHeld(tx *txn.Tx, t *ticket, tree *configtree.Node, on terms) *api.ConfigCommit {
	result := s.commit(tx, s.Store(t.Store), tree, on)
	if result.Unlocked = t.EndsAtCommit; result.Unlocked {
		s.end(tx, t, nil, result)
	} else {
		s.putTicket(t, &ticket{ConfigTicket: t.ConfigTicket})
	}
	return result
}
