package routing

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/muster-fleet/muster/api"
)

// The reasons for which a request has no worker.
var (
	ErrNoWorker = errors.New("the pool has no healthy worker that takes new requests")
	ErrStrict   = errors.New("the worker of this code is unhealthy or unknown, and the pool is strict")
)

// Table is one router's copy of a pool, with the use that it has yet to report. One lock covers
// both, so a report holds every use made before the revision that it acknowledges.
type Table struct {
	layout atomic.Pointer[Layout]

	mu sync.Mutex
	// settled is the revision that every router is known to have, and wanted the highest that a
	// request may have to wait for.
	revision, settled, wanted uint64
	pins                      pinSet
	// needs holds the revision that every router must have before a pin is used, until they do.
	needs map[uint64]uint64
	turn  int
	use
}

// Layout returns the present layout; nil before the first update.
func (t *Table) Layout() *Layout { return t.layout.Load() }

// Status is how far a Table has got.
type Status struct {
	Revision uint64
	// Unsettled is a revision that requests may need every router to have; zero if there is none.
	Unsettled uint64
	Pins      int
}

// Status returns how far the table has got.
func (t *Table) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := Status{Revision: t.revision, Pins: t.pins.count}
	if t.wanted > t.settled {
		status.Unsettled = t.wanted
	}
	return status
}

// Apply takes in the next update. It must not run beside itself.
func (t *Table) Apply(update *api.PoolUpdate) (err error) {
	layout := t.Layout()
	if update.Layout != nil {
		if layout, err = Compile(update.Layout, layout); err != nil {
			return err
		}
	}
	var all Table
	if update.Complete {
		all.pins, all.needs = newPinSet(len(update.Keys)), map[uint64]uint64{}
		all.changePins(update)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if update.Complete {
		t.pins, t.needs, t.wanted, t.settled = all.pins, all.needs, all.wanted, 0
	} else {
		t.changePins(update)
	}
	t.revision, t.wanted = update.Revision, max(t.wanted, layout.Revision)
	t.settle(update.Settled)
	t.layout.Store(layout)
	return nil
}

func (t *Table) changePins(update *api.PoolUpdate) {
	for i, key := range update.Keys {
		if pin := Pin(update.Pins[i]); pin&Gone != 0 {
			t.pins.remove(key)
		} else {
			t.pins.set(key, pin)
		}
		if update.Needs[i] != 0 {
			t.needs[key], t.wanted = update.Needs[i], max(t.wanted, update.Needs[i])
		}
	}
}

// Settle records that every router has a revision.
func (t *Table) Settle(revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(revision)
}

func (t *Table) settle(revision uint64) {
	if revision = min(revision, t.revision); revision <= t.settled {
		return
	}
	if t.settled = revision; revision >= t.wanted && len(t.needs) > 0 {
		t.needs = map[uint64]uint64{}
	}
	maps.DeleteFunc(t.needs, func(_, needs uint64) bool { return needs <= revision })
}

// Route is where a request goes.
type Route struct {
	*Worker
	// Inherited names the deciding code if it was another worker's, whose state is lost.
	Inherited string
}

// Decision is a route, or what must happen before the request is decided again.
type Decision struct {
	Route
	// Claim is a pin that must be committed first.
	Claim *api.PinClaim
	// Unsettled is set while some router is behind, and might send a code elsewhere.
	Unsettled bool
}

// Decide routes a request. A router that is cut off takes the pins that it has as they are.
func (t *Table) Decide(codes *Codes, cutOff bool) (d Decision, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.Layout()
	var to *Member
	if codes.count == 0 {
		if to = t.next(l); to == nil {
			return d, ErrNoWorker
		}
	}
	for i := range codes.count {
		c := &codes.list[i]
		if i > 0 && !c.external {
			continue
		}
		pin, pinned := t.touch(c.key)
		own := l.follow(c, pin, pinned)
		switch {
		case pinned && (!own.lost() || i > 0 && l.Strict()):
			if pin&Idle != 0 && !cutOff {
				return l.claim(c, api.PinClaim_revive, own.to), nil
			}
			d.Unsettled = d.Unsettled || t.wanted > t.settled && t.needs[c.key] > t.settled && !cutOff
			if i == 0 && pin&Inherited != 0 {
				d.Inherited = codes.kinds[c.kind].name
			}
		case i > 0 && own.to != to:
			return l.claim(c, api.PinClaim_ride, to), nil
		case i == 0 && codes.Initial && own.next != nil && !own.next.Failed:
			return t.divert(l, c, api.PinClaim_start, own.next), nil
		case own.lost():
			return t.failOver(l, c)
		case own.next != nil:
			return l.claim(c, api.PinClaim_stay, own.to), nil
		}
		if i == 0 {
			to = own.to
		}
	}
	to.used, d.Worker = true, to.Worker
	return d, nil
}

func (t *Table) failOver(l *Layout, c *code) (Decision, error) {
	if l.Strict() {
		return Decision{}, ErrStrict
	}
	heir := t.next(l)
	if heir == nil {
		return Decision{}, ErrNoWorker
	}
	return t.divert(l, c, api.PinClaim_inherit, heir), nil
}

// divert claims a code for another worker than its own, once every router has this layout. From
// then on, one that lacks the pin asks for it, and does not send the code to the old worker.
func (t *Table) divert(l *Layout, c *code, kind api.PinClaim_Kind, to *Member) Decision {
	if l.Revision > t.settled {
		return Decision{Unsettled: true}
	}
	return l.claim(c, kind, to)
}

func (l *Layout) claim(c *code, kind api.PinClaim_Kind, to *Member) Decision {
	claim := &api.PinClaim{Pool: l.Spec.Name, Layout: l.Revision, Key: c.key, Kind: kind}
	if to != nil {
		claim.Worker = to.Number
	}
	return Decision{Claim: claim}
}

// next goes round the workers that take new requests. It picks one that this router doubts only
// if there is no other.
func (t *Table) next(l *Layout) (pick *Member) {
	turn := t.turn
	for range l.Members {
		if turn++; turn >= len(l.Members) {
			turn = 0
		}
		m := &l.Members[turn]
		if m.takesNew() && !m.Doubted.Load() {
			t.turn = turn
			return m
		}
		if m.takesNew() && pick == nil {
			pick, t.turn = m, turn
		}
	}
	return pick
}
