package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// terms are all that decides whether a tree may be committed.
type terms struct {
	*api.CommitOptions
	author   string
	priority uint32
	// rollback names a whole tree, so it settles what is unconfirmed.
	rollback bool
}

// follows reports whether the commit joins or settles those that are unconfirmed.
func (t terms) follows(revert *statepb.PendingRevert) bool {
	switch {
	case t.rollback:
		return true
	case revert.Persist != "":
		return t.GetNetconf().GetPersistId() == revert.Persist
	case revert.Session != 0:
		return t.GetNetconf().GetSession() == revert.Session
	}
	return t.GetConfirmWithin() != nil && t.author == revert.Author
}

// overrides reports whether the unconfirmed commits are reverted to let this one pass.
func (t terms) overrides(revert *statepb.PendingRevert) bool {
	return revert != nil && t.priority > revert.Priority && !t.follows(revert)
}

// admit refuses a commit that would be wrong whatever its tree. While commits are unconfirmed,
// any other would either be lost in their revert or confirm them unasked.
func (s *State) admit(st *Store, t terms) error {
	if t.CommitOptions != nil {
		if err := checkRevision(st, t.IfRevision); err != nil {
			return err
		}
	}
	switch revert := st.Revert; {
	case !st.Exists() && s.stores.Len() >= limits.ConfigStores:
		return api.Errorf(api.Error_too_large, "the cluster has %d stores, which is the limit; drop one first", limits.ConfigStores)
	case t.GetNetconf().GetPersistId() != "" && t.Netconf.PersistId != revert.GetPersist():
		return api.Errorf(api.Error_invalid, "store %s has no unconfirmed commit with that persist-id", st.Name)
	case revert == nil || t.overrides(revert):
		return nil
	case !t.follows(revert) || t.GetConfirmWithin() != nil && revert.Commits >= limits.ConfigUnconfirmed:
		return api.Errorf(api.Error_unconfirmed,
			"store %s has an unconfirmed commit by %s; confirm it, roll back to revision %d, or pass it with a priority above %d",
			st.Name, revert.Author, revert.To, revert.Priority)
	}
	return nil
}

func checkRevision(st *Store, want *uint64) error {
	if want != nil && *want != st.Running.Number {
		return api.Errorf(api.Error_wrong_revision, "store %s is at revision %d, not %d; read it again", st.Name, st.Running.Number, *want)
	}
	return nil
}

// start returns the revision that a commit on these terms builds on.
func (s *State) start(st *Store, t terms) *Revision {
	if !t.overrides(st.Revert) {
		return st.Running
	}
	confirmed, _ := s.history.Get(revisionKey{st.Name, st.Revert.To})
	return confirmed
}

// commit makes tree the running one, on terms that were admitted.
func (s *State) commit(tx *txn.Tx, old *Store, tree *configtree.Node, t terms) *api.ConfigCommit {
	if t.overrides(old.Revert) {
		old = s.revert(tx, old, "pre-empted by "+t.author)
	}
	cost := configtree.Cost(old.Running.Tree, tree)
	result := &api.ConfigCommit{Changed: cost > 0 || !old.Exists()}
	st := *old
	st.Revert = nil
	if within := t.GetConfirmWithin(); within != nil && (result.Changed || old.Revert != nil) {
		st.Revert = &statepb.PendingRevert{
			To: old.Running.Number, Deadline: int64(tx.Now + within.AsDuration()),
			Author: t.author, Priority: t.priority, Commits: old.Revert.GetCommits() + 1,
			Session: t.GetNetconf().GetSession(), Persist: cmp.Or(t.GetNetconf().GetPersist(), t.GetNetconf().GetPersistId()),
		}
		if old.Revert != nil {
			st.Revert.To = old.Revert.To
		}
		result.ConfirmWithin = durationpb.New(within.AsDuration())
	}
	if result.Changed {
		s.record(tx, &st, &Revision{Tree: tree, Author: t.author, Reason: t.GetReason(), cost: cost}, "committed")
	}
	s.putStore(old, &st)
	result.Revision = st.Running.Number
	return result
}

// record makes revision the running one of st, which is not yet shared.
func (s *State) record(tx *txn.Tx, st *Store, revision *Revision, kind string) {
	revision.Number, revision.Wall = st.Running.Number+1, tx.Wall.UnixNano()
	if !st.Exists() {
		revision.Number = s.floor + 1
		s.history.Set(revisionKey{st.Name, 0}, st.Running)
	}
	s.history.Set(revisionKey{st.Name, revision.Number}, revision)
	st.Running = revision
	st.kept++
	st.cost += revision.cost
	s.trim(st)
	emit(tx, st, kind)
}

// trim forgets the oldest revisions, but neither the one before the latest nor one to revert to.
func (s *State) trim(st *Store) {
	for st.kept > 1 && (st.kept > limits.ConfigRevisions || st.cost > limits.ConfigHistoryBytes) {
		var oldest, next *Revision
		for next = range s.Since(st.Name, 0) {
			if oldest != nil {
				break
			}
			oldest = next
		}
		if st.Revert != nil && st.Revert.To == oldest.Number {
			return
		}
		s.history.Delete(revisionKey{st.Name, oldest.Number})
		st.kept--
		st.cost -= next.cost
	}
}

func emit(tx *txn.Tx, st *Store, kind string) {
	tx.Emit(txn.Event{Topic: api.Event_config, Key: st.Name, Kind: kind, Detail: "revision " + strconv.FormatUint(st.Running.Number, 10)})
}

// revert undoes the unconfirmed commits, as a new revision.
func (s *State) revert(tx *txn.Tx, old *Store, why string) *Store {
	confirmed, _ := s.history.Get(revisionKey{old.Name, old.Revert.To})
	st := *old
	st.Revert = nil
	s.record(tx, &st, &Revision{
		Tree: confirmed.Tree, cost: configtree.Cost(old.Running.Tree, confirmed.Tree),
		Reason: fmt.Sprintf("reverted to revision %d: %s", confirmed.Number, why),
	}, "reverted")
	s.putStore(old, &st)
	return &st
}

// NextDeadline returns when Expire next has work, and whether it ever will.
func (s *State) NextDeadline() (time.Duration, bool) { return s.reverts.Next() }

// Expire reverts the commits that were not confirmed in time.
func (s *State) Expire(tx *txn.Tx) {
	for name, due := s.reverts.Due(tx.Now); due; name, due = s.reverts.Due(tx.Now) {
		s.lapse(tx, name, "not confirmed in time")
	}
}

// lapse reverts a store's unconfirmed commits, whoever holds its lock.
func (s *State) lapse(tx *txn.Tx, name, why string) {
	// A candidate was made from the tree that goes, and would bring it back.
	if t := s.holder(name); t != nil && t.candidate != nil {
		s.end(tx, t, &api.Error{Code: api.Error_unconfirmed, Message: fmt.Sprintf(
			"the lock on store %q ended: its edits built on a commit that was %s", name, why)}, nil)
	}
	s.revert(tx, s.Store(name), why)
}

func (s *State) confirm(tx *txn.Tx, request *api.ConfirmConfigRequest) (*api.ConfigCommit, error) {
	old, err := s.Existing(request.Store)
	if err != nil {
		return nil, err
	}
	if err := checkRevision(old, request.IfRevision); err != nil {
		return nil, err
	}
	if old.Revert == nil {
		return nil, api.Errorf(api.Error_conflict, "store %s has no commit to confirm; its history shows whether one was reverted", old.Name)
	}
	st := *old
	st.Revert = nil
	s.putStore(old, &st)
	emit(tx, &st, "confirmed")
	return &api.ConfigCommit{Revision: st.Running.Number}, nil
}

func (s *State) drop(tx *txn.Tx, name string) (*api.Store, error) {
	st, err := s.Existing(name)
	if err != nil {
		return nil, err
	}
	if holder := s.locks.Holder(lockOf(name)); holder != nil {
		return nil, s.locks.HeldError(holder)
	}
	described := s.Describe(st, tx.Now)
	for _, revision := range slices.Collect(s.History(name)) {
		s.history.Delete(revisionKey{name, revision.Number})
	}
	s.reverts.Move(name, time.Duration(st.Revert.GetDeadline()), 0)
	s.stores.Delete(name)
	s.floor = max(s.floor, st.Running.Number)
	emit(tx, st, "dropped")
	return described, nil
}
