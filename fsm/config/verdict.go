package config

import (
	"fmt"
	"iter"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/txn"
)

// Proposal is a tree that a command would make. What a schema allows may differ between releases,
// so in a store that has one the leader judges the proposal, and the command carries the verdict.
// Here it is only checked that the verdict is about the same trees.
type Proposal struct {
	Store *Store
	// Start is the revision that Tree builds on.
	Start *Revision
	// Base is the revision that Edits were written against, if they waited for the lock.
	Base *Revision
	// Edits make Tree of Before, which is the tree of Start or else the candidate.
	Before, Tree *configtree.Node
	Edits        []configtree.Edit
	// Commits is whether Tree is to be the running tree, and not the candidate.
	Commits bool

	on     terms
	drafts uint64
}

func (s *State) propose(st *Store, on terms, edits []configtree.Edit, commits bool) *Proposal {
	start := s.start(st, on)
	return &Proposal{Store: st, Start: start, Before: start.Tree, Edits: edits, Commits: commits, on: on}
}

func (p *Proposal) apply() (err error) {
	p.Tree, err = configtree.Apply(p.Before, p.Edits...)
	return configtree.Refusal(err)
}

// RollsBack reports whether Tree is that of an earlier revision, which may predate the schema.
func (p *Proposal) RollsBack() bool { return p.on.rollback }

// Conflict returns the error for edits that have waited, and are dropped. Its message ends with
// the paths.
func (p *Proposal) Conflict(paths ...configtree.Path) *api.Error {
	refusal := &api.Error{Code: api.Error_edit_conflict}
	for _, path := range paths {
		refusal.Paths = append(refusal.Paths, path.String())
	}
	refusal.Message = fmt.Sprintf("the edit was dropped: while it waited, store %s went from revision %d to %d, which conflicts with it at %s",
		p.Store.Name, p.Base.Number, p.Store.Running.Number, strings.Join(refusal.Paths, ", "))
	return refusal
}

// Verdict returns the verdict that puts tree in the place of Tree.
func (p *Proposal) Verdict(tree *configtree.Node) *statepb.Verdict {
	return &statepb.Verdict{Schema: p.Store.Schema.GetRevision(), Basis: p.basis(), Amendment: configtree.AppendPatch(nil, p.Tree, tree)}
}

func (p *Proposal) basis() *statepb.Verdict_Basis {
	return &statepb.Verdict_Basis{Running: p.Store.Running.Number, Start: p.Start.Number, Drafts: p.drafts}
}

func (p *Proposal) amend(verdict *statepb.Verdict) (err error) {
	if !p.basis().EqualVT(verdict.GetBasis()) {
		return errStale()
	}
	p.Tree, err = configtree.DecodePatch(verdict.Amendment, p.Tree)
	return err
}

// accept returns a function that passes on a proposal as the verdict leaves it, if it needs one.
func accept(verdict *statepb.Verdict) func(*Proposal, error) (*Proposal, error) {
	return func(p *Proposal, err error) (*Proposal, error) {
		if err != nil || p == nil || p.Store.Schema == nil || len(p.Edits) == 0 && !p.Commits {
			return p, err
		}
		return p, p.amend(verdict)
	}
}

func errStale() error {
	return api.Errorf(api.Error_stale, "the store changed while the request was being validated")
}

// Subject returns the store of a command that needs a verdict if that store has a schema.
func Subject(command *statepb.ConfigCommand) (store string, judged bool) {
	switch op := command.Op.(type) {
	case *statepb.ConfigCommand_Write:
		return op.Write.Store, true
	case *statepb.ConfigCommand_Lock:
		return op.Lock.Store, len(command.Edits) > 0
	case *statepb.ConfigCommand_Edit:
		return op.Edit.Store, true
	case *statepb.ConfigCommand_Commit:
		return op.Commit.Store, true
	}
	return "", false
}

// Propose returns what a command that has a Subject would make now; nil if it would queue.
func (s *State) Propose(actor string, command *statepb.ConfigCommand, edits []configtree.Edit) (*Proposal, error) {
	switch op := command.Op.(type) {
	case *statepb.ConfigCommand_Write:
		return s.proposeWrite(actor, op.Write, edits)
	case *statepb.ConfigCommand_Lock:
		return s.proposeLock(op.Lock, edits)
	case *statepb.ConfigCommand_Edit:
		return s.proposeEdit(actor, op.Edit, edits)
	}
	return s.PreviewCommit(actor, command.GetCommit())
}

// reserve leaves a ticket waiting, with the lock, for the controller's verdict on its edits.
func (s *State) reserve(tx *txn.Tx, waiting *ticket) {
	t := &ticket{ConfigTicket: waiting.CloneVT()}
	t.Reserved = true
	s.putTicket(waiting, t)
	emit(tx, s.Store(t.Store), "reserved")
}

// Reserved ranges over the stores whose locks are reserved.
func (s *State) Reserved() iter.Seq[string] {
	return func(yield func(string) bool) {
		for store := range s.reserved.All() {
			if !yield(store) {
				return
			}
		}
	}
}

// ProposeGrant returns the command that settles a store's reservation, and what that would make of
// the store. The proposal is nil if the edits fail whatever the schema says.
func (s *State) ProposeGrant(store string) (*statepb.GrantReserved, *Proposal) {
	t, _ := s.reserved.Get(store)
	grant := &statepb.GrantReserved{Store: store, Id: t.Lock.Id}
	p, err := s.proposeGrant(s.Store(store), t)
	if err != nil {
		return grant, nil
	}
	return grant, p
}

func (s *State) grantReserved(tx *txn.Tx, grant *statepb.GrantReserved, verdict *statepb.Verdict) error {
	t, ok := s.reserved.Get(grant.Store)
	if !ok || t.Lock.Id != grant.Id {
		return errStale()
	}
	if grant.Refusal == nil {
		s.grant(tx, t, verdict)
	} else if _, err := accept(verdict)(s.proposeGrant(s.Store(t.Store), t)); api.HasCode(err, api.Error_stale) {
		return err
	} else {
		s.end(tx, t, grant.Refusal, nil)
	}
	// The claim itself may not have changed, so nothing else would wake its owner.
	tx.Emit(txn.Event{Topic: api.Event_config, Key: t.Store, Kind: "validated", Session: t.Session, Claim: t.key().Claim})
	return nil
}

// ProposeSchema returns the running tree of a store whose schema may change now. Candidates,
// queued edits and the tree that a revert brings back were all judged by the present one.
func (s *State) ProposeSchema(store string) (*Proposal, error) {
	st := s.Store(store)
	if holder := s.locks.Holder(lockOf(store)); holder != nil {
		return nil, s.locks.HeldError(holder)
	}
	if st.Revert != nil {
		return nil, api.Errorf(api.Error_unconfirmed, "store %s has an unconfirmed commit by %s; confirm it or roll it back first", store, st.Revert.Author)
	}
	p := s.propose(st, terms{}, nil, true)
	p.Tree = p.Before
	return p, s.admit(st, p.on)
}

// setSchema makes a revision even if the tree stays, so that a revision names the schema too.
func (s *State) setSchema(tx *txn.Tx, set *statepb.SetSchema, verdict *statepb.Verdict) (*api.ConfigCommit, error) {
	p, err := s.ProposeSchema(set.Store)
	if err != nil {
		return nil, err
	}
	if err := p.amend(verdict); err != nil {
		return nil, err
	}
	st := *p.Store
	s.record(tx, &st, &Revision{Tree: p.Tree, Author: tx.Actor, Reason: set.Reason, cost: configtree.Cost(p.Before, p.Tree)}, "committed")
	if st.Schema = nil; len(set.Modules) > 0 {
		st.Schema = &statepb.ConfigSchema{Revision: st.Running.Number, Modules: set.Modules}
	}
	s.putStore(p.Store, &st)
	return &api.ConfigCommit{Revision: st.Running.Number, Changed: true}, nil
}
