package check

import (
	"cmp"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/jepsen/history"
)

// The operations of the hosts workload.
const (
	// HostRead has a Host.
	HostRead = "read"
	// HostMove has the name of the new parent.
	HostMove = "move"
	// HostSpared says that until now no fault was aimed at the host.
	HostSpared = "spared"
)

// Host is what a read showed.
type Host struct {
	Status  string       `json:"status"`
	Parent  string       `json:"parent"`
	History []Transition `json:"history"`
}

// Transition is one change of status. Its wall time tells it from others, and orders nothing.
type Transition struct {
	From  string `json:"from"`
	Event string `json:"event"`
	To    string `json:"to"`
	Wall  int64  `json:"wall"`
}

// HostOf takes what the checks need from a host, which may be nil.
func HostOf(h *api.Host) Host {
	seen := Host{Status: h.GetStatus().String(), Parent: h.GetParent()}
	for _, t := range h.GetHistory() {
		seen.History = append(seen.History, Transition{t.From.String(), t.Event.String(), t.To.String(), t.Time.AsTime().UnixNano()})
	}
	return seen
}

// Hosts judges the hosts workload.
func Hosts(h history.History) []Finding {
	return []Finding{
		transitionsAreLegal(h.Done(HostRead)),
		historiesOnlyGrow(h.Done(HostRead)),
		sparedStayAlive(h),
	}
}

func transitionsAreLegal(reads history.History) Finding {
	type row struct{ from, event string }
	type occurrence struct {
		host string
		Transition
	}
	var violations Violations
	seen, rows := map[occurrence]bool{}, map[row]bool{}
	for _, op := range reads {
		read := history.Value[Host](op)
		for i, t := range read.History {
			next := read.Status
			if i+1 < len(read.History) {
				next = read.History[i+1].From
			}
			if t.To != next {
				violations.Add("%v: the host went to %s, and then was %s without a transition", op, t.To, next)
			}
			if seen[occurrence{op.Key, t}] {
				continue
			}
			seen[occurrence{op.Key, t}], rows[row{t.From, t.Event}] = true, true
			to, legal := host.Next(api.Host_Status(api.Host_Status_value[t.From]), api.HostTransition_Event(api.HostTransition_Event_value[t.Event]))
			if !legal || to.String() != t.To {
				violations.Add("%v: %s took the host from %s to %s", op, t.Event, t.From, t.To)
			}
		}
	}
	return violations.Finding("transitions are in the table", "%d transitions, from %d rows", len(seen), len(rows))
}

// historiesOnlyGrow compares each read with the last one of its host that had ended when it began.
func historiesOnlyGrow(reads history.History) Finding {
	ended := map[string]history.History{}
	for _, op := range slices.SortedFunc(slices.Values(reads), func(a, b history.Op) int { return cmp.Compare(a.Return, b.Return) }) {
		ended[op.Key] = append(ended[op.Key], op)
	}
	var violations Violations
	for _, op := range reads {
		i, _ := slices.BinarySearchFunc(ended[op.Key], op.Call, func(other history.Op, call history.Time) int { return cmp.Compare(other.Return, call) })
		if i > 0 && !extends(history.Value[Host](op).History, history.Value[Host](ended[op.Key][i-1]).History) {
			violations.Add("%v lacks transitions that %v had shown", op, ended[op.Key][i-1])
		}
	}
	return violations.Finding("histories only grow", "%d reads", len(reads))
}

// extends reports whether later is earlier with more at its end, and, if it is full, less at its start.
func extends(later, earlier []Transition) bool {
	if len(later) >= limits.HostHistory {
		start := slices.Index(earlier, later[0])
		if start < 0 {
			return !slices.ContainsFunc(later, func(t Transition) bool { return slices.Contains(earlier, t) })
		}
		earlier = earlier[start:]
	}
	return len(later) >= len(earlier) && slices.Equal(later[:len(earlier)], earlier)
}

// sparedStayAlive holds that the faults of servers and of other hosts mark no healthy host Down.
func sparedStayAlive(h history.History) Finding {
	var violations Violations
	spared := h.Done(HostSpared)
	for _, note := range spared {
		for _, op := range h.Done(HostRead) {
			if op.Key == note.Key && op.Return < note.Call &&
				slices.ContainsFunc(history.Value[Host](op).History, func(t Transition) bool { return t.To == api.Host_Down.String() }) {
				violations.Add("%v: the host was Down, though no fault was aimed at it", op)
				break
			}
		}
	}
	return violations.Finding("no healthy host goes Down", "%d hosts were spared", len(spared))
}
