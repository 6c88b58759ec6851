// Package config holds the configuration stores: their running trees with recent history, and
// the tickets of those who hold or wait for their locks.
//
// A candidate belongs to the ticket of the lock's holder. So there is none without a lock, and
// however a lock ends, its uncommitted edits go with it.
package config

import (
	"iter"
	"math"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/table"
)

// Revision is one version of a store's running tree. Revision zero is the empty tree from before
// its first commit.
type Revision struct {
	Number         uint64
	Tree           *configtree.Node
	Wall           int64
	Author, Reason string
	// cost is the memory that keeping the revision before this one takes.
	cost int
}

// Store is one datastore. It must not be changed.
type Store struct {
	Name    string
	Running *Revision
	// Revert is set while commits await confirmation.
	Revert *statepb.PendingRevert
	// Schema is nil unless the store has YANG modules.
	Schema *statepb.ConfigSchema
	// The number of revisions that are kept before Running, and their cost.
	kept, cost int
}

// Exists reports whether the store has ever been committed to.
func (st *Store) Exists() bool { return st.Running.Number != 0 }

type revisionKey struct {
	store  string
	number uint64
}

func (k revisionKey) less(other revisionKey) bool {
	if order := strings.Compare(k.store, other.store); order != 0 {
		return order < 0
	}
	return k.number < other.number
}

// State holds every store.
type State struct {
	locks *lock.State
	// floor is below every new revision, so that a store that is made again repeats none.
	floor   uint64
	stores  table.Table[string, *Store]
	history table.Table[revisionKey, *Revision]
	reverts table.Timers[string]

	tickets table.Table[uint64, *ticket]
	byToken table.Table[uint64, *ticket]
	// reserved has the ticket for which a store's lock is reserved.
	reserved table.Table[string, *ticket]
	ended    table.Timers[uint64] // swept as others end, so that it keeps no timer pending
	// The number of tickets that have ended, and the bytes of edits in those that wait.
	endedCount, queuedBytes int
}

// New returns a state with no stores, whose locks are claims in the given state.
func New(locks *lock.State) *State {
	return &State{
		locks:    locks,
		stores:   table.New[string, *Store](),
		history:  table.NewFunc[revisionKey, *Revision](revisionKey.less),
		reverts:  table.NewTimers(func(a, b string) bool { return a < b }),
		tickets:  table.New[uint64, *ticket](),
		byToken:  table.New[uint64, *ticket](),
		reserved: table.New[string, *ticket](),
		ended:    table.NewTimers(func(a, b uint64) bool { return a < b }),
	}
}

// Clone returns an independent state in constant time, given a clone of its locks.
func (s *State) Clone(locks *lock.State) *State {
	return &State{
		locks: locks, floor: s.floor, stores: s.stores.Clone(), history: s.history.Clone(), reverts: s.reverts.Clone(),
		tickets: s.tickets.Clone(), byToken: s.byToken.Clone(), reserved: s.reserved.Clone(), ended: s.ended.Clone(),
		endedCount: s.endedCount, queuedBytes: s.queuedBytes,
	}
}

// Store returns a store. One that does not exist is empty, at revision zero.
func (s *State) Store(name string) *Store {
	if st, ok := s.stores.Get(name); ok {
		return st
	}
	return &Store{Name: name, Running: &Revision{Tree: configtree.NewMap()}}
}

// Existing returns a store, unless it has neither been committed to nor is locked.
func (s *State) Existing(name string) (*Store, error) {
	st := s.Store(name)
	if !st.Exists() && s.holder(name) == nil {
		return nil, errNoStore(name)
	}
	return st, nil
}

// Stores ranges over the stores by name.
func (s *State) Stores() iter.Seq[*Store] { return s.stores.Values() }

// Lookup returns the node at a path of a store's running tree.
func (s *State) Lookup(store, path string) (*configtree.Node, error) {
	parsed, err := configtree.RequestPath(path)
	if err != nil {
		return nil, err
	}
	st, err := s.Existing(store)
	if err != nil {
		return nil, err
	}
	return Find(store, st.Running.Tree, parsed)
}

// Find returns the node at a path of one of a store's trees.
func Find(store string, tree *configtree.Node, path configtree.Path) (*configtree.Node, error) {
	if node := tree.Get(path); node != nil {
		return node, nil
	}
	return nil, &api.Error{Code: api.Error_not_found, Message: "store " + store + " has nothing at " + path.String(), Paths: []string{path.String()}}
}

// Candidate returns the tree that the holder of a store's lock would commit.
func (s *State) Candidate(st *Store) *configtree.Node {
	if t := s.holder(st.Name); t != nil && t.candidate != nil {
		return t.candidate
	}
	return st.Running.Tree
}

// Revision returns a revision of a store, if it is kept.
func (s *State) Revision(st *Store, number uint64) (*Revision, error) {
	if number == st.Running.Number {
		return st.Running, nil
	}
	if number > st.Running.Number {
		return nil, api.Errorf(api.Error_not_found, "store %s has no revision %d; its latest is %d", st.Name, number, st.Running.Number)
	}
	if revision, ok := s.history.Get(revisionKey{st.Name, number}); ok {
		return revision, nil
	}
	return nil, api.Errorf(api.Error_compacted, "store %s no longer keeps revision %d; its history lists those that it does", st.Name, number)
}

// Resume returns the revision that a watch has got to; nil if this state has not got there yet.
func (s *State) Resume(store string, after uint64) (*Revision, error) {
	st := s.Store(store)
	switch {
	case after <= st.Running.Number:
		return s.Revision(st, after)
	case !st.Exists() && after <= s.floor:
		return nil, api.Errorf(api.Error_not_found, "store %s was dropped", store)
	}
	return nil, nil
}

// Since ranges upwards over a store's revisions, from the given number.
func (s *State) Since(store string, number uint64) iter.Seq[*Revision] {
	return within(store, s.history.From(revisionKey{store, number}))
}

// Before ranges downwards over a store's revisions that are below the given number.
func (s *State) Before(store string, number uint64) iter.Seq[*Revision] {
	if number == 0 {
		return func(func(*Revision) bool) {}
	}
	return within(store, s.history.DownFrom(revisionKey{store, number - 1}))
}

// History ranges over a store's revisions, newest first.
func (s *State) History(store string) iter.Seq[*Revision] { return s.Before(store, math.MaxUint64) }

func within(store string, rows iter.Seq2[revisionKey, *Revision]) iter.Seq[*Revision] {
	return func(yield func(*Revision) bool) {
		for key, revision := range rows {
			if key.store != store || !yield(revision) {
				return
			}
		}
	}
}

// putStore replaces old with st, which has the same name.
func (s *State) putStore(old, st *Store) {
	if old.Revert != st.Revert {
		s.reverts.Move(st.Name, time.Duration(old.Revert.GetDeadline()), time.Duration(st.Revert.GetDeadline()))
	}
	s.stores.Set(st.Name, st)
}

func errNoStore(name string) error {
	return api.Errorf(api.Error_not_found, "there is no store %s; `muster config list` shows those that exist", name)
}
