package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
)

// report starts, renews or ends a router's lease, and takes in what it has seen.
func (e *edit) report(report *api.RouterReport) error {
	routers := &e.Record.Routers
	i, known := slices.BinarySearchFunc(*routers, report.Router, func(r *statepb.PoolRouter, id uint64) int { return cmp.Compare(r.Id, id) })
	switch {
	case known && report.Sequence <= (*routers)[i].Sequence:
		return nil
	case !known && len(*routers) >= limits.PoolRouters:
		return api.Errorf(api.Error_too_large, "the pool has its limit of %d routers", limits.PoolRouters)
	case !known:
		*routers = slices.Insert(*routers, i, &statepb.PoolRouter{Id: report.Router, Name: report.Name})
		e.emit("router_joined", "%s", report.Name)
	}
	router := (*routers)[i]
	router.Sequence, router.Expires = report.Sequence, int64(e.tx.Now+limits.RouterLease)
	router.Healthy, router.Unhealthy = report.Healthy, report.Unhealthy
	if report.Revision != 0 && report.Revision <= e.Revision {
		router.Revision, router.Horizon = report.Revision, min(report.After, int64(e.tx.Now))
	}

	e.touch(report.Pins)
	for _, number := range report.Workers {
		if w := e.worker(number); w != nil {
			w.Used, w.Drained = int64(e.tx.Now), false
		}
	}
	for _, slot := range report.Slots {
		e.prolong(slot)
	}
	if report.Leaving {
		*routers = slices.Delete(*routers, i, i+1)
		e.emit("router_left", "%s", router.Name)
	}
	return nil
}

// lapse drops the routers whose leases have run out.
func (e *edit) lapse() {
	e.Record.Routers = slices.DeleteFunc(e.Record.Routers, func(r *statepb.PoolRouter) bool {
		if time.Duration(r.Expires) > e.tx.Now {
			return false
		}
		e.emit("router_lapsed", "%s", r.Name)
		e.Record.Lapsed = int64(e.tx.Now)
		// It may have begun a flow on any worker that it did not know to be draining.
		for _, w := range e.Record.Workers {
			if active(w) || !w.Drained && r.Revision < e.Record.Moved {
				w.Used = int64(e.tx.Now)
			}
		}
		return true
	})
}

// countVotes fails a worker that most routers find unhealthy, so that one with a bad network moves
// nothing, and brings it back once half find it healthy. It returns those that any router doubts.
func (e *edit) countVotes() (suspected map[uint32]bool) {
	healthy, unhealthy, suspected := map[uint32]int{}, map[uint32]int{}, map[uint32]bool{}
	for _, r := range e.Record.Routers {
		for _, number := range r.Healthy {
			healthy[number]++
		}
		for _, number := range r.Unhealthy {
			unhealthy[number]++
			suspected[number] = true
		}
	}
	for _, w := range e.Record.Workers {
		if 2*unhealthy[w.Spec.Number] > len(e.Record.Routers) {
			w.Unhealthy = true
		} else if 2*healthy[w.Spec.Number] >= len(e.Record.Routers) {
			w.Unhealthy = false
		}
	}
	return suspected
}

// Settled returns the revision that every router with a lease has, given what each has
// acknowledged since its last report.
func (p *Pool) Settled(acknowledged map[uint64]uint64) uint64 {
	settled := p.Revision
	for _, r := range p.Record.Routers {
		settled = min(settled, max(r.Revision, acknowledged[r.Id]))
	}
	return settled
}
