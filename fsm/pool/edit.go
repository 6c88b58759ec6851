package pool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// edit is one change to a pool, made on a copy.
type edit struct {
	*State
	*Pool
	tx *txn.Tx
	// revised is set once the change has its revision.
	revised bool
}

func (s *State) edit(tx *txn.Tx, p *Pool) *edit {
	e := s.editPins(tx, p)
	e.Record = p.Record.CloneVT()
	return e
}

// editPins is for a change that leaves the record alone.
func (s *State) editPins(tx *txn.Tx, p *Pool) *edit {
	own := *p
	return &edit{State: s, Pool: &own, tx: tx}
}

// next returns the revision of this change, which routers must now fetch.
func (e *edit) next() uint64 {
	if !e.revised {
		e.revision++
		e.Revision, e.revised = e.revision, true
	}
	return e.Revision
}

func (e *edit) reviseLayout() { e.Record.Layout.Revision = e.next() }

func (e *edit) emit(kind, format string, args ...any) {
	e.tx.Emit(txn.Event{Topic: api.Event_pool, Key: e.Spec().Name, Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

func (p *Pool) find(number uint32) (int, bool) {
	return slices.BinarySearchFunc(p.Record.Workers, number, func(w *statepb.PoolWorker, number uint32) int { return cmp.Compare(w.Spec.Number, number) })
}

// worker returns nil if there is none of that number.
func (p *Pool) worker(number uint32) *statepb.PoolWorker {
	if i, found := p.find(number); found {
		return p.Record.Workers[i]
	}
	return nil
}

func draining(w *statepb.PoolWorker) bool {
	return w.ByOperator || w.ByRun != "" || w.Maintenance || w.Leaving
}

func failed(w *statepb.PoolWorker) bool { return w.HostDown || w.Unhealthy }

func active(w *statepb.PoolWorker) bool { return !draining(w) }

func serving(w *statepb.PoolWorker) bool { return active(w) && !failed(w) }

func (p *Pool) has(kind func(*statepb.PoolWorker) bool) bool {
	return slices.ContainsFunc(p.Record.Workers, kind)
}

// knowledge is how far every router has reported: all use before the horizon, and before it got the revision.
type knowledge struct {
	revision uint64
	horizon  time.Duration
}

func (e *edit) known() knowledge {
	known := knowledge{revision: math.MaxUint64, horizon: e.tx.Now}
	for _, r := range e.Record.Routers {
		known.revision, known.horizon = min(known.revision, r.Revision), min(known.horizon, time.Duration(r.Horizon))
	}
	return known
}

// unused reports whether no request has gone to a worker for pin_idle.
func (e *edit) unused(w *statepb.PoolWorker, known knowledge) bool {
	return w.Used == 0 || time.Duration(w.Used) <= e.idleSince(known)
}

// idleSince returns the latest reported use that leaves a pin or a worker idle. A router that has
// lapsed took its last use with it, so for pin_idle everything gets the benefit of the doubt. That
// does not add up, or routers that keep crashing would let nothing expire.
func (e *edit) idleSince(known knowledge) time.Duration {
	since := known.horizon - e.idle()
	if e.Record.Lapsed != 0 && time.Duration(e.Record.Lapsed) > since {
		return since - e.idle() - limits.RouterLease
	}
	return since
}

// finish draws the consequences of the change, and stores the pool.
func (e *edit) finish() {
	e.publishWorkers()
	known := e.known()
	e.flip(known)
	e.sweep(known)
	if e.retire(known) {
		e.publishWorkers()
	}
	e.put(e.Pool)
}

// publishWorkers brings the layout in line with the workers and the routers' votes.
func (e *edit) publishWorkers() {
	layout, suspected := e.Record.Layout, e.countVotes()
	before := map[uint32]*api.LayoutWorker{}
	for _, w := range layout.Workers {
		before[w.Number] = w
	}
	changed, rebalance := len(layout.Workers) != len(e.Record.Workers), false
	layout.Workers = nil
	for _, w := range e.Record.Workers {
		now := &api.LayoutWorker{Number: w.Spec.Number, Address: w.Spec.Address, Failed: failed(w), Draining: draining(w), Suspected: suspected[w.Spec.Number]}
		layout.Workers = append(layout.Workers, now)
		was := before[now.Number]
		if was == nil && len(before) > 0 {
			e.emit("joined", "worker %d at %s", now.Number, now.Address)
		}
		if was.GetFailed() != now.Failed {
			e.emit(map[bool]string{true: "failed", false: "recovered"}[now.Failed], "%s", explained(now.Number, healthReason(w)))
		}
		if was.GetDraining() != now.Draining {
			e.emit(map[bool]string{true: "draining", false: "undrained"}[now.Draining], "%s", explained(now.Number, drainReason(w)))
		}
		rebalance = rebalance || was == nil || was.Draining != now.Draining
		changed = changed || was == nil || was.Address != now.Address || was.Failed != now.Failed || was.Suspected != now.Suspected
	}
	if changed || rebalance {
		e.reviseLayout()
	}
	if rebalance {
		e.Record.Moved = e.next()
		e.rebalance()
	}
}

func explained(worker uint32, reason string) string {
	if reason == "" {
		return fmt.Sprintf("worker %d", worker)
	}
	return fmt.Sprintf("worker %d: %s", worker, reason)
}

// retire notes which workers are empty, and removes those that are leaving. It reports whether it removed any.
func (e *edit) retire(known knowledge) bool {
	count := len(e.Record.Workers)
	var slots map[uint32]int
	e.Record.Workers = slices.DeleteFunc(e.Record.Workers, func(w *statepb.PoolWorker) bool {
		if !draining(w) {
			w.Drained = false
			return false
		}
		if slots == nil {
			slots = e.slotCounts()
		}
		// A worker stays drained when a router joins, though nothing is known of that one yet.
		empty := slots[w.Spec.Number] == 0 && e.load(e.Pool, w.Spec.Number) == 0 &&
			(w.Drained || known.revision >= e.Record.Moved && e.unused(w, known))
		if empty && !w.Drained {
			e.emit("drained", "worker %d", w.Spec.Number)
		}
		if w.Drained = empty; empty && w.Leaving {
			e.emit("removed", "worker %d", w.Spec.Number)
			e.remember(w.Spec)
		}
		return empty && w.Leaving
	})
	return len(e.Record.Workers) < count
}
