package check

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/jepsen/history"
)

// WatchStream is the operation that the watch workload has beside ConfigWrite and ConfigAudit.
// It has a Stream, however it ended.
const WatchStream = "stream"

// Watched is the subtree that is watched.
const Watched = "/watched"

// Stream is what one watch gave.
type Stream struct {
	After   uint64   `json:"after"`
	Updates []Commit `json:"updates"`
}

// Watch judges the watch workload.
func Watch(h history.History) []Finding {
	audits := auditsOf(h)
	return []Finding{
		Linearizable(configModel, configOperations(h, audits)),
		streamsAreWhole(h, audits),
		Refusals(h, func(history.Op) bool { return false }),
	}
}

// streamsAreWhole expects each stream to begin the list of the later commits under Watched. That
// list comes from the store's history and from what the writers sent, not from any watch.
func streamsAreWhole(h history.History, audits map[string][]Commit) Finding {
	watched := map[string]bool{}
	for _, op := range h.Where(commits) {
		edit := history.Value[Edit](op)
		watched[edit.ID] = strings.HasPrefix(Leaves[edit.Leaf], Watched)
	}
	var violations Violations
	streams, updates := h.Where(func(op history.Op) bool { return op.Kind == WatchStream }), 0
	for _, op := range streams {
		stream := history.Value[Stream](op)
		expected := slices.DeleteFunc(slices.Clone(audits[op.Key]), func(c Commit) bool { return c.Revision <= stream.After || !watched[c.Reason] })
		updates += len(stream.Updates)
		for i, got := range stream.Updates {
			if i == len(expected) {
				violations.Add("%v gave revision %d, beyond the last that was committed", op, got.Revision)
				break
			}
			if want := expected[i]; got.Revision != want.Revision || !slices.Equal(got.Written, []string{want.Reason}) {
				violations.Add("%v gave %v as revision %d, where %s as revision %d was due", op, got.Written, got.Revision, want.Reason, want.Revision)
				break
			}
		}
	}
	return violations.Finding("no gap, repeat or reordering", "%d updates in %d watches", updates, len(streams))
}
