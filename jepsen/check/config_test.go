package check_test

import (
	"testing"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
)

// wrote writes the id to the first leaf.
func wrote(id string, revision uint64, call history.Time, outcome history.Outcome) history.Op {
	return op(check.ConfigWrite, "s", call, call+1, outcome, check.Edit{ID: id, Revision: revision})
}

func revisionOf(revision uint64, id string, others ...string) check.Commit {
	return check.Commit{Revision: revision, Reason: id, Written: append(others, id)}
}

func audited(commits ...check.Commit) history.Op {
	return op(check.ConfigAudit, "s", 100, 101, history.OK, commits)
}

func TestConfig(t *testing.T) {
	const order, edits = "linearizable", "no edit of a lost lock is committed"
	saw := func(revision uint64, id string) history.Op {
		return op(check.ConfigRead, "s", 50, 51, history.OK, check.Tree{Revision: revision, Values: [3]string{id}})
	}
	second := func(kind string, edit check.Edit) history.Op {
		edit.ID, edit.Revision = "b", 2
		return op(kind, "s", 10, 11, history.OK, edit)
	}
	first, one, both := wrote("a", 1, 1, history.OK), audited(revisionOf(1, "a")), audited(revisionOf(1, "a"), revisionOf(2, "b"))
	for name, c := range map[string]struct {
		history history.History
		invalid []string
	}{
		"a commit under a lock":          {history.History{first, second(check.ConfigCommit, check.Edit{Base: 1}), saw(2, "b"), both}, nil},
		"a write in doubt that was made": {history.History{first, wrote("b", 0, 10, history.Unknown), saw(2, "b"), both}, nil},
		"one that was not":               {history.History{first, wrote("b", 0, 10, history.Unknown), saw(1, "a"), one}, nil},
		"a stale read":                   {history.History{first, wrote("b", 2, 10, history.OK), saw(1, "a"), both}, []string{order}},
		"a condition that was ignored":   {history.History{first, second(check.ConfigWrite, check.Edit{IfRevision: new(uint64(0))}), both}, []string{order}},
		"a lost commit":                  {history.History{first, wrote("b", 2, 10, history.OK), one}, []string{edits}},
		"a failed write that was made":   {history.History{first, wrote("b", 0, 10, history.Failed), both}, []string{edits}},
		"an edit that rode along":        {history.History{first, audited(revisionOf(1, "a", "abandoned"))}, []string{edits}},
		"a commit after the loss":        {history.History{first, second(check.ConfigCommit, check.Edit{Base: 1, Lost: true}), both}, []string{edits}},
		"a write under another's lock":   {history.History{first, second(check.ConfigCommit, check.Edit{Base: 0}), both}, []string{edits}},
	} {
		t.Run(name, func(t *testing.T) { expectInvalid(t, check.Config(c.history), c.invalid...) })
	}
}

func TestWatch(t *testing.T) {
	a, elsewhere, c := revisionOf(1, "a"), revisionOf(2, "b"), revisionOf(3, "c")
	commits := history.History{
		wrote("a", 1, 1, history.OK), op(check.ConfigWrite, "s", 3, 4, history.OK, check.Edit{ID: "b", Leaf: 2, Revision: 2}), wrote("c", 3, 5, history.OK),
		audited(a, elsewhere, c),
	}
	for name, s := range map[string]struct {
		after   uint64
		updates []check.Commit
		whole   bool
	}{
		"all":             {0, []check.Commit{a, c}, true},
		"cut short":       {0, []check.Commit{a}, true},
		"resumed":         {1, []check.Commit{c}, true},
		"a gap":           {0, []check.Commit{c}, false},
		"a repeat":        {0, []check.Commit{a, c, c}, false},
		"reordered":       {0, []check.Commit{c, a}, false},
		"another subtree": {0, []check.Commit{a, elsewhere, c}, false},
		"a wrong value":   {0, []check.Commit{revisionOf(1, "c")}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var invalid []string
			if !s.whole {
				invalid = []string{"no gap, repeat or reordering"}
			}
			stream := op(check.WatchStream, "s", 0, 10, history.OK, check.Stream{After: s.after, Updates: s.updates})
			expectInvalid(t, check.Watch(append(history.History{stream}, commits...)), invalid...)
		})
	}
}
