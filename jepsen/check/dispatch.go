package check

import (
	"slices"
	"time"

	"github.com/muster-fleet/muster/jepsen/history"
)

// The kinds of operation of the dispatch workload.
const (
	// Dispatched is a POST, with a Dispatch. Its key is its code, and the requests of a code take turns.
	Dispatched = "request"
	// Served is a worker's note that it got the request whose id is the key.
	Served = "served"
	// WorkerKilled has the worker's number as its value.
	WorkerKilled = "worker killed"
	// LeaseLost notes when the suite heard that the dispatcher in the key has no lease.
	LeaseLost = "lease lost"
	// LeaseHeld notes when it heard that it has one again.
	LeaseHeld = "lease held"
	// PoolChanged is an apply, a drain or an undrain.
	PoolChanged = "pool changed"
)

const (
	// leaseMargin allows for the suite hearing of a lapse late, and for a dispatcher catching up after one.
	leaseMargin = 2 * time.Second
	// verdictDelay is how long after a kill the votes on it may still arrive: a freeze, and a lease.
	verdictDelay = 12 * time.Second
)

// Dispatch is one request, and the answer of its worker.
type Dispatch struct {
	ID         string `json:"id"`
	Dispatcher string `json:"dispatcher"`
	Worker     uint32 `json:"worker,omitempty"`
	Inherited  bool   `json:"inherited,omitempty"`
}

// Dispatches judges the dispatch workload.
func Dispatches(h history.History, pinIdle time.Duration) []Finding {
	return []Finding{affinity(h, pinIdle), deliveries(h)}
}

func affinity(h history.History, pinIdle time.Duration) Finding {
	var (
		violations                 Violations
		pairs, failovers, unleased int
	)
	last, kills := map[string]history.Op{}, h.Done(WorkerKilled)
	leases := h.Where(func(op history.Op) bool { return op.Kind == LeaseLost || op.Kind == LeaseHeld })
	for _, op := range h.Done(Dispatched) {
		now := history.Value[Dispatch](op)
		if mayLackLease(leases, now.Dispatcher, op) {
			unleased++
			continue
		}
		before, seen := last[op.Key]
		if last[op.Key] = op; !seen || op.Return-before.Call >= pinIdle {
			continue
		}
		pairs++
		was := history.Value[Dispatch](before)
		killed := slices.ContainsFunc(kills, func(kill history.Op) bool {
			return history.Value[uint32](kill) == was.Worker && kill.Call < op.Return && kill.Call > before.Call-verdictDelay
		})
		switch {
		case now.Worker == was.Worker:
		case !killed:
			violations.Add("%v went to worker %d through %s, just after %v went to worker %d, which did not fail", op, now.Worker, now.Dispatcher, before, was.Worker)
		case !now.Inherited:
			violations.Add("%v moved from worker %d to %d through %s, which was not told", op, was.Worker, now.Worker, now.Dispatcher)
		default:
			failovers++
		}
	}
	return violations.Finding("live codes keep their worker", "%d requests for a live code, of which %d failed over; %d more went through a dispatcher with no lease", pairs, failovers, unleased)
}

func mayLackLease(leases history.History, dispatcher string, op history.Op) bool {
	lacking := false
	for _, note := range leases {
		switch {
		case note.Key != dispatcher:
		case note.Kind == LeaseLost && note.Call-leaseMargin < op.Return:
			lacking = true
		case note.Kind == LeaseHeld && note.Call+leaseMargin < op.Call:
			lacking = false
		}
	}
	return lacking
}

func deliveries(h history.History) Finding {
	var violations Violations
	served := map[string]int{}
	for _, op := range h.Done(Served) {
		served[op.Key]++
	}
	outcomes := map[history.Outcome]int{}
	for _, op := range h.Where(func(op history.Op) bool { return op.Kind == Dispatched }) {
		outcomes[op.Outcome]++
		if times := served[history.Value[Dispatch](op).ID]; times > 1 || times > 0 && op.Outcome == history.Failed || times == 0 && op.Outcome == history.OK {
			violations.Add("%v ended as %s (%s), and was served %d times", op, op.Outcome, op.Error, times)
		}
	}
	return violations.Finding("posts are delivered as reported", "%d answered, %d never sent, %d in doubt", outcomes[history.OK], outcomes[history.Failed], outcomes[history.Unknown])
}
