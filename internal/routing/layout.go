// Package routing decides which worker a request goes to, for the proxy, the client library and
// `pool explain` alike. It does no I/O: what needs the cluster comes back as a claim to commit.
package routing

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// Pin is a worker's number and three flags, as api.PoolUpdate carries them.
type Pin uint32

// The flags of a Pin.
const (
	// Inherited marks a code that was another worker's.
	Inherited Pin = 1 << iota
	// Idle marks a pin that is about to expire. A router must revive it before use.
	Idle
	// Gone marks, in a list of changes, a pin that has expired.
	Gone

	flagBits = iota
)

// PinTo returns a pin with no flags.
func PinTo(worker uint32) Pin { return Pin(worker << flagBits) }

// Worker returns the number of the pin's worker.
func (p Pin) Worker() uint32 { return uint32(p >> flagBits) }

// Worker is one member of a pool. The same value stands for it in every layout of a Table, for as
// long as its number and address stay the same.
type Worker struct {
	Number  uint32
	Address string
	// Doubted is set while this router finds it unhealthy, whatever the cluster has decided.
	Doubted atomic.Bool

	// used is under the lock of its Table.
	used bool
}

// Member is a worker with its standing in one layout.
type Member struct {
	*Worker
	Failed, Draining, Suspected bool
}

type slot struct {
	owner *Member
	// next is set while the slot is moving.
	next *Member
}

// Layout is a compiled api.PoolLayout. It never changes.
type Layout struct {
	Revision uint64
	Spec     *api.PoolSpec
	// Members is in the order of their numbers.
	Members []Member

	kinds  []kind
	inBody []place
	slots  []slot
}

// Compile prepares a layout. It takes the workers that have not changed from the previous one, if any.
func Compile(from *api.PoolLayout, previous *Layout) (*Layout, error) {
	l := &Layout{Revision: from.Revision, Spec: from.Spec, slots: make([]slot, limits.PoolSlots)}
	for i, code := range from.Spec.Codes {
		k, err := compileKind(code, from.Salts[i])
		if err != nil {
			return nil, fmt.Errorf("this release cannot route by the code %s: %w", code.Name, err)
		}
		l.kinds = append(l.kinds, k)
		for _, p := range k.places {
			if p.source >= inForm {
				l.inBody = append(l.inBody, p)
			}
		}
	}
	for _, w := range from.Workers {
		m := Member{Worker: &Worker{Number: w.Number, Address: w.Address}, Failed: w.Failed, Draining: w.Draining, Suspected: w.Suspected}
		if previous != nil {
			if old := previous.Member(w.Number); old != nil && old.Address == w.Address {
				m.Worker = old.Worker
			}
		}
		l.Members = append(l.Members, m)
	}
	for i, owner := range from.Owners {
		l.slots[i].owner = l.Member(owner)
	}
	for _, move := range from.Moves {
		l.slots[move.Slot].next = l.Member(move.To)
	}
	return l, nil
}

// Member returns the worker with a number, or nil.
func (l *Layout) Member(number uint32) *Member {
	low, high := 0, len(l.Members)
	for low < high {
		if middle := (low + high) / 2; l.Members[middle].Number < number {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low < len(l.Members) && l.Members[low].Number == number {
		return &l.Members[low]
	}
	return nil
}

// Strict reports whether the pool refuses a code whose worker has failed.
func (l *Layout) Strict() bool { return l.Spec.OnFailure == api.PoolSpec_strict }

// lead is where one code leads by itself.
type lead struct {
	rule api.CodeExplanation_Rule
	// to is nil if the worker is unknown.
	to *Member
	// next is set if the code is in a moving slot, and has no pin.
	next *Member
}

// follow applies the order of precedence: a pin, then the worker in the code, or its slot.
func (l *Layout) follow(c *code, pin Pin, pinned bool) lead {
	switch {
	case pinned:
		return lead{rule: api.CodeExplanation_pin, to: l.Member(pin.Worker())}
	case c.external:
		return lead{rule: api.CodeExplanation_slot, to: l.slots[c.number].owner, next: l.slots[c.number].next}
	default:
		return lead{rule: api.CodeExplanation_number, to: l.Member(c.number)}
	}
}

func (d lead) lost() bool { return d.to == nil || d.to.Failed }

func (m *Member) takesNew() bool { return !m.Failed && !m.Draining }

func (l *Layout) hasRoom() bool {
	return slices.ContainsFunc(l.Members, func(m Member) bool { return m.takesNew() })
}
