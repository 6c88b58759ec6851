package routing

import (
	"maps"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// use is what a Table has yet to report.
type use struct {
	touched []uint64
	busy    map[uint32]struct{}
	flights *Flight
}

// Flight is one request. From Begin to End it keeps its pins, its slots and its worker in use,
// however long it takes. It may then be used again.
type Flight struct {
	Codes Codes

	worker         *Worker
	previous, next *Flight
}

// Begin starts a flight, or turns it to another worker.
func (t *Table) Begin(f *Flight, to *Worker) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.worker == nil {
		if f.next = t.flights; f.next != nil {
			f.next.previous = f
		}
		t.flights = f
	}
	f.worker = to
}

// End ends a flight, if it has begun.
func (t *Table) End(f *Flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.worker == nil {
		return
	}
	t.note(f)
	if f.previous != nil {
		f.previous.next = f.next
	} else {
		t.flights = f.next
	}
	if f.next != nil {
		f.next.previous = f.previous
	}
	f.worker, f.previous, f.next = nil, nil, nil
}

func (t *Table) note(f *Flight) {
	f.worker.used = true
	for i := range f.Codes.count {
		c := &f.Codes.list[i]
		if _, pinned := t.touch(c.key); !pinned && c.external && t.Layout().slots[c.number].next != nil {
			if t.busy == nil {
				t.busy = map[uint32]struct{}{}
			}
			t.busy[c.number] = struct{}{}
		}
	}
}

// touch looks a pin up, and notes its use.
func (t *Table) touch(key uint64) (Pin, bool) {
	e := t.pins.find(key)
	if e.taken && !e.listed {
		e.listed = true
		t.touched = append(t.touched, key)
	}
	return e.pin, e.taken
}

// Gather adds the use since the last call to a report, which may hold use that did not get through.
// If there is more than fits, it leaves the report's revision zero.
func (t *Table) Gather(report *api.RouterReport) {
	t.mu.Lock()
	defer t.mu.Unlock()
	report.Revision = 0
	layout := t.Layout()
	if layout == nil {
		return
	}
	for f := t.flights; f != nil; f = f.next {
		t.note(f)
	}
	for _, m := range layout.Members {
		if m.used {
			report.Workers, m.used = append(report.Workers, m.Number), false
		}
	}
	report.Workers = slices.Compact(slices.Sorted(slices.Values(report.Workers)))
	report.Slots = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(report.Slots, maps.Keys(t.busy)))))
	clear(t.busy)

	taken := t.touched[:min(len(t.touched), limits.ReportPins-len(report.Pins))]
	for _, key := range taken {
		t.pins.find(key).listed = false
	}
	report.Pins = append(report.Pins, taken...)
	if t.touched = slices.Delete(t.touched, 0, len(taken)); len(t.touched) == 0 {
		report.Revision = t.revision
	}
}
