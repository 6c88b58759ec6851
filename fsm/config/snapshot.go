package config

import (
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/table"
)

// Save writes the state to a snapshot. Every tree but a store's oldest is written as a patch, so
// the trees share as much after Load as they did before.
func (s *State) Save(w *table.Writer) {
	w.Write(&statepb.ConfigCounters{Floor: s.floor})
	table.WriteList(w, func(yield func(*statepb.ConfigStore) bool) {
		for st := range s.Stores() {
			if !yield(&statepb.ConfigStore{Name: st.Name, Revert: st.Revert, Schema: st.Schema}) {
				return
			}
			s.saveHistory(w, st.Name)
		}
	})
	table.WriteList(w, func(yield func(*statepb.ConfigTicket) bool) {
		for t := range s.tickets.Values() {
			record := t.ConfigTicket
			if t.candidate != nil {
				record = record.CloneVT()
				record.Candidate = configtree.AppendPatch(nil, s.Store(t.Store).Running.Tree, t.candidate)
			}
			if !yield(record) {
				return
			}
		}
	})
}

func (s *State) saveHistory(w *table.Writer, store string) {
	table.WriteList(w, func(yield func(*statepb.ConfigRevision) bool) {
		var previous *configtree.Node
		var patch []byte
		for r := range s.Since(store, 0) {
			patch, previous = configtree.AppendPatch(patch[:0], previous, r.Tree), r.Tree
			if !yield(&statepb.ConfigRevision{
				Revision: r.Number, WallTime: r.Wall, Author: r.Author, Reason: r.Reason, Cost: int64(r.cost), Patch: patch,
			}) {
				return
			}
		}
	})
}

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	var counters statepb.ConfigCounters
	r.Read(&counters)
	s.floor = counters.Floor
	for record := range table.ReadList[statepb.ConfigStore](r) {
		st := &Store{Name: record.Name, Revert: record.Revert, Schema: record.Schema}
		if s.loadHistory(r, st); st.Running == nil {
			r.Fail(configtree.ErrCorrupt)
			return
		}
		s.putStore(&Store{}, st)
	}
	for record := range table.ReadList[statepb.ConfigTicket](r) {
		t := &ticket{ConfigTicket: record}
		if len(record.Candidate) > 0 {
			t.candidate, record.Candidate = loadPatch(r, record.Candidate, s.Store(t.Store).Running.Tree), nil
		}
		s.putTicket(nil, t)
	}
}

func (s *State) loadHistory(r *table.Reader, st *Store) {
	var tree *configtree.Node
	for record := range table.ReadList[statepb.ConfigRevision](r) {
		tree = loadPatch(r, record.Patch, tree)
		if st.Running != nil {
			st.kept++
			st.cost += int(record.Cost)
		}
		st.Running = &Revision{
			Number: record.Revision, Tree: tree, Wall: record.WallTime, Author: record.Author, Reason: record.Reason, cost: int(record.Cost),
		}
		s.history.Set(revisionKey{st.Name, record.Revision}, st.Running)
	}
}

func loadPatch(r *table.Reader, patch []byte, before *configtree.Node) *configtree.Node {
	after, err := configtree.DecodePatch(patch, before)
	if err != nil || after == nil {
		r.Fail(configtree.ErrCorrupt)
	}
	return after
}
