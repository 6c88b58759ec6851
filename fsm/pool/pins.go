package pool

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
)

const (
	// Pins lie in sorted arrays, by the top bits of their keys. That takes 32 bytes each and gives
	// the collector nothing to scan, and with a million a write still copies only 2 KiB.
	bucketBits = 14
	// sweeps is how often in pin_idle the pins are looked over.
	sweeps = 8
)

type pin struct {
	key uint64
	// needs is the revision that every router must have before the pin is used or, if it is idle, removed.
	needs uint64
	used  time.Duration
	routing.Pin
}

type change struct {
	revision, key, needs uint64
	routing.Pin
}

func (p *Pool) bucketOf(key uint64) part { return part{p.Record.Id, uint32(key >> (64 - bucketBits))} }

func (s *State) bucketsOf(p *Pool) iter.Seq2[part, []pin] {
	return func(yield func(part, []pin) bool) {
		for at, bucket := range s.buckets.From(part{pool: p.Record.Id}) {
			if at.pool != p.Record.Id || !yield(at, bucket) {
				return
			}
		}
	}
}

func search(bucket []pin, key uint64) (int, bool) {
	return slices.BinarySearchFunc(bucket, key, func(p pin, key uint64) int { return cmp.Compare(p.key, key) })
}

// Pin returns the pin of a key, and whether there is one.
func (s *State) Pin(p *Pool, key uint64) (routing.Pin, bool) {
	bucket, _ := s.buckets.Get(p.bucketOf(key))
	if i, found := search(bucket, key); found {
		return bucket[i].Pin, true
	}
	return 0, false
}

func (s *State) load(p *Pool, worker uint32) int {
	count, _ := s.loads.Get(part{p.Record.Id, worker})
	return count
}

func (s *State) addLoad(p *Pool, worker uint32, pins int) {
	p.Pins += pins
	if count := s.load(p, worker) + pins; count > 0 {
		s.loads.Set(part{p.Record.Id, worker}, count)
	} else {
		s.loads.Delete(part{p.Record.Id, worker})
	}
}

func (s *State) loadBucket(p *Pool, saved *statepb.PoolPins) {
	bucket := make([]pin, len(saved.Keys))
	for i, key := range saved.Keys {
		bucket[i] = pin{key: key, needs: saved.Needs[i], used: time.Duration(saved.Used[i]), Pin: routing.Pin(saved.Pins[i])}
		s.addLoad(p, bucket[i].Worker(), 1)
	}
	s.buckets.Set(p.bucketOf(saved.Keys[0]), bucket)
}

// publish adds a change to the journal, and drops the older half of one that is full.
func (e *edit) publish(changed pin) {
	if len(e.journal) >= limits.PinJournal {
		e.floor = e.journal[limits.PinJournal/2].revision
		e.journal = slices.Clone(e.journal[limits.PinJournal/2:])
	}
	e.journal = append(e.journal, change{revision: e.next(), key: changed.key, needs: changed.needs, Pin: changed.Pin})
}

// claim makes a pin, unless the code has one to a worker that has not failed.
func (e *edit) claim(c *api.PinClaim) error {
	if c.Kind == api.PinClaim_revive {
		e.touch([]uint64{c.Key})
		return nil
	}
	layout := e.Record.Layout
	if c.Layout != layout.Revision {
		return nil
	}
	if w := e.worker(c.Worker); w == nil || failed(w) {
		return api.Errorf(api.Error_invalid, "the pool has no healthy worker %d", c.Worker)
	}
	bucket, _ := e.buckets.Get(e.bucketOf(c.Key))
	at, found := search(bucket, c.Key)
	after := at
	made := pin{key: c.Key, used: e.tx.Now, Pin: routing.PinTo(c.Worker)}
	switch {
	case found && (!failed(e.worker(bucket[at].Worker())) || layout.Spec.OnFailure == api.PoolSpec_strict):
		return nil
	case found:
		e.addLoad(e.Pool, bucket[at].Worker(), -1)
		after++
	case e.Pins >= int(layout.Spec.MaxPins):
		return api.Errorf(api.Error_too_large, "the pool has its limit of %d pins; raise max_pins, or lower pin_idle", layout.Spec.MaxPins)
	}
	if found || c.Kind == api.PinClaim_inherit {
		made.Pin |= routing.Inherited
	}
	// A router that lacks any other pin asks for it, or comes to the same worker. Nothing would tell it of this one.
	if c.Kind == api.PinClaim_ride {
		made.needs = e.next()
	}
	e.buckets.Set(e.bucketOf(c.Key), slices.Concat(bucket[:at], []pin{made}, bucket[after:]))
	e.addLoad(e.Pool, c.Worker, 1)
	e.publish(made)
	return nil
}

// touch records that pins are in use. Sorted keys cost one copy of each bucket.
func (e *edit) touch(keys []uint64) {
	var (
		at     part
		bucket []pin
	)
	for _, key := range keys {
		if e.bucketOf(key) != at {
			at = e.bucketOf(key)
			if bucket, _ = e.buckets.Get(at); bucket != nil {
				bucket = slices.Clone(bucket)
				e.buckets.Set(at, bucket)
			}
		}
		i, found := search(bucket, key)
		if !found {
			continue
		}
		if bucket[i].used = e.tx.Now; bucket[i].Pin&routing.Idle != 0 {
			bucket[i].Pin, bucket[i].needs = bucket[i].Pin&^routing.Idle, 0
			e.publish(bucket[i])
		}
	}
}

func (p *Pool) nextSweep() time.Duration { return time.Duration(p.Record.Swept) + p.idle()/sweeps }

// sweep expires pins in two steps. First it marks those that have been idle, after which a router
// asks before it uses one. Once every router has reported its use up to the mark, it removes them.
func (e *edit) sweep(known knowledge) {
	marking := e.tx.Now >= e.nextSweep()
	if !marking && (e.Record.Marked == 0 || e.Record.Marked > known.revision) {
		return
	}
	if e.Record.Marked = 0; marking {
		e.Record.Swept = int64(e.tx.Now)
	}
	cutoff := e.idleSince(known)
	affected := func(p pin) bool { return p.used <= cutoff && (marking || p.Pin&routing.Idle != 0) }
	changed, freed := map[uint32][]pin{}, map[uint32]int{}
	for at, bucket := range e.bucketsOf(e.Pool) {
		if !slices.ContainsFunc(bucket, affected) {
			continue
		}
		kept := make([]pin, 0, len(bucket))
		for _, p := range bucket {
			switch idle := p.Pin&routing.Idle != 0; {
			case !affected(p):
			case len(e.Record.Routers) == 0 || idle && p.needs <= known.revision:
				freed[p.Worker()]++
				e.publish(pin{key: p.key, Pin: routing.Gone})
				continue
			default:
				if !idle {
					p.Pin, p.needs = p.Pin|routing.Idle, e.next()
					e.publish(p)
				}
				e.Record.Marked = max(e.Record.Marked, p.needs)
			}
			kept = append(kept, p)
		}
		changed[at.number] = kept
	}
	for _, number := range slices.Sorted(maps.Keys(changed)) {
		if at := (part{e.Record.Id, number}); len(changed[number]) > 0 {
			e.buckets.Set(at, changed[number])
		} else {
			e.buckets.Delete(at)
		}
	}
	for _, worker := range slices.Sorted(maps.Keys(freed)) {
		e.addLoad(e.Pool, worker, -freed[worker])
	}
	if e.Pins == 0 && len(e.Record.Routers) == 0 {
		e.journal, e.floor = nil, e.Revision
	}
}

// Update returns what a router that is at a revision needs to reach the pool's. settled is a
// revision that every router has.
func (s *State) Update(p *Pool, after, settled uint64) *api.PoolUpdate {
	update := &api.PoolUpdate{Revision: p.Revision, Settled: min(settled, p.Revision), Complete: after < p.floor || after > p.Revision}
	if update.Complete || after < p.Record.Layout.Revision {
		update.Layout = p.Record.Layout
	}
	first, _ := slices.BinarySearchFunc(p.journal, after+1, func(c change, revision uint64) int { return cmp.Compare(c.revision, revision) })
	count := len(p.journal) - first
	if update.Complete {
		count = p.Pins
	}
	update.Keys, update.Pins, update.Needs = make([]uint64, 0, count), make([]uint32, 0, count), make([]uint64, 0, count)
	add := func(key uint64, pin routing.Pin, needs uint64) {
		if needs <= settled || pin&routing.Idle != 0 {
			needs = 0
		}
		update.Keys, update.Pins, update.Needs = append(update.Keys, key), append(update.Pins, uint32(pin)), append(update.Needs, needs)
	}
	if !update.Complete {
		for _, c := range p.journal[first:] {
			add(c.key, c.Pin, c.needs)
		}
		return update
	}
	for _, bucket := range s.bucketsOf(p) {
		for _, pin := range bucket {
			add(pin.key, pin.Pin, pin.needs)
		}
	}
	return update
}
