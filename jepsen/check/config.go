package check

import (
	"fmt"
	"maps"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/history"
)

// The operations of the config workload. Their key is a store.
const (
	// ConfigWrite, which takes the lock for itself, and the steps under a lock each have an Edit.
	ConfigWrite  = "write"
	ConfigLock   = "lock"
	ConfigEdit   = "edit"
	ConfigCommit = "commit"
	ConfigUnlock = "unlock"
	// ConfigRead has a Tree.
	ConfigRead = "read"
	// ConfigAudit has every Commit of the store, oldest first, once all clients have gone.
	ConfigAudit = "audit"
)

// Leaves are the paths that edits write to.
var Leaves = [...]string{Watched + "/a", Watched + "/b", "/other/a"}

// Edit writes its ID to one of Leaves.
type Edit struct {
	ID         string  `json:"id"`
	Leaf       int     `json:"leaf"`
	IfRevision *uint64 `json:"if_revision,omitempty"`
	// Base is the revision that was read under the lock.
	Base uint64 `json:"base,omitempty"`
	// Lost is set if the cluster had already said that the lock was gone.
	Lost bool `json:"lost,omitempty"`
	// Revision is the one that it was committed as.
	Revision uint64 `json:"revision,omitempty"`
}

// Tree is a store, with the value of each of Leaves.
type Tree struct {
	Revision uint64              `json:"revision"`
	Values   [len(Leaves)]string `json:"values"`
}

// Commit is one revision, with the ids that it wrote. Its reason is the id that it meant to write.
type Commit struct {
	Revision uint64   `json:"revision"`
	Reason   string   `json:"reason"`
	Written  []string `json:"written"`
}

// Config judges the config workload.
func Config(h history.History) []Finding {
	audits := auditsOf(h)
	return []Finding{
		Linearizable(configModel, configOperations(h, audits)),
		onlyCommittedEdits(h, audits),
		Refusals(h, deservedByConfig),
	}
}

func auditsOf(h history.History) map[string][]Commit {
	audits := map[string][]Commit{}
	for _, op := range h.Done(ConfigAudit) {
		audits[op.Key] = history.Value[[]Commit](op)
	}
	return audits
}

func commits(op history.Op) bool { return op.Kind == ConfigWrite || op.Kind == ConfigCommit }

// configStep is a read, a commit, or, if it has no revision, a refused compare-and-set.
type configStep struct {
	read *Tree
	edit Edit
}

var configModel = porcupine.Model{
	Init: func() any { return Tree{} },
	Step: func(state, input, _ any) (bool, any) {
		tree, step := state.(Tree), input.(configStep)
		if step.read != nil {
			return *step.read == tree, tree
		}
		matches := step.edit.IfRevision == nil || *step.edit.IfRevision == tree.Revision
		if step.edit.Revision == 0 {
			return !matches, tree
		}
		tree.Revision++
		tree.Values[step.edit.Leaf] = step.edit.ID
		return matches && tree.Revision == step.edit.Revision, tree
	},
	DescribeOperation: func(input, _ any) string {
		step := input.(configStep)
		if step.read != nil {
			return fmt.Sprint("read ", *step.read)
		}
		return fmt.Sprintf("%s = %s as revision %d", Leaves[step.edit.Leaf], step.edit.ID, step.edit.Revision)
	},
}

// configOperations settles each commit of unknown outcome by the audit. If the audit is wrong
// about one, the reads and commits around it have no legal order.
func configOperations(h history.History, audits map[string][]Commit) map[string][]porcupine.Operation {
	audited := map[string]uint64{}
	for _, audit := range audits {
		for _, commit := range audit {
			audited[commit.Reason] = commit.Revision
		}
	}
	byKey := map[string][]porcupine.Operation{}
	for _, op := range h {
		var step configStep
		end := op.Return
		switch {
		case op.Kind == ConfigRead && op.Outcome == history.OK:
			step.read = new(history.Value[Tree](op))
		case !commits(op):
			continue
		case op.Outcome == history.OK || Codes(api.Error_wrong_revision)(op):
			step.edit = history.Value[Edit](op)
		default:
			step.edit = history.Value[Edit](op)
			if step.edit.Revision, end = audited[step.edit.ID], history.Never; op.Outcome != history.Unknown || step.edit.Revision == 0 {
				continue
			}
		}
		byKey[op.Key] = append(byKey[op.Key], porcupine.Operation{Input: step, Call: int64(op.Call), Return: int64(end)})
	}
	return byKey
}

// onlyCommittedEdits holds each revision to the one edit whose commit made it, under a lock that
// had not been lost and that nobody else wrote under.
func onlyCommittedEdits(h history.History, audits map[string][]Commit) Finding {
	var violations Violations
	requests := map[string]history.Op{}
	for _, op := range h.Where(commits) {
		requests[history.Value[Edit](op).ID] = op
	}
	count := 0
	for _, store := range slices.Sorted(maps.Keys(audits)) {
		for _, commit := range audits[store] {
			count++
			op, asked := requests[commit.Reason]
			delete(requests, commit.Reason)
			switch edit := history.Value[Edit](op); {
			case !asked || op.Outcome != history.OK && op.Outcome != history.Unknown:
				violations.Add("revision %d of %s is %s, whose commit was never asked for, was refused, or is repeated", commit.Revision, store, commit.Reason)
			case !slices.Equal(commit.Written, []string{edit.ID}):
				violations.Add("%v committed the edits %v, and not only its own", op, commit.Written)
			case edit.Lost:
				violations.Add("%v committed after its lock was lost", op)
			case op.Kind == ConfigCommit && commit.Revision != edit.Base+1:
				violations.Add("%v read revision %d under its lock, and committed as %d", op, edit.Base, commit.Revision)
			}
		}
	}
	for _, op := range h.Where(commits) {
		if _, missing := requests[history.Value[Edit](op).ID]; missing && op.Outcome == history.OK {
			violations.Add("%v was acknowledged, but is not in the history", op)
		}
	}
	return violations.Finding("no edit of a lost lock is committed", "%d revisions, from %d locks and the writes that take their own", count, len(h.Done(ConfigLock)))
}

func deservedByConfig(op history.Op) bool {
	lost := Codes(api.Error_preempted, api.Error_hold_timeout, api.Error_session_expired)(op)
	switch op.Kind {
	case ConfigWrite:
		return Codes(api.Error_held, api.Error_edit_conflict, api.Error_session_expired, api.Error_wrong_revision)(op)
	case ConfigLock:
		return lost || Codes(api.Error_held, api.Error_edit_conflict)(op)
	default:
		return lost && op.Kind != ConfigRead
	}
}
