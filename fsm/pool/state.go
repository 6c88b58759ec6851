// Package pool holds the pools that requests are dispatched to: their workers, slots and pins, and
// the leases of the routers that follow them.
//
// A router decides from a copy that may be late, so nothing here is taken away on the word of the
// clock alone. A move, an expiry and the end of a drain each wait for every router's report.
package pool

import (
	"iter"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

// State is every pool.
type State struct {
	pools table.Table[string, *Pool]
	// buckets holds the pins, and loads counts them by worker.
	buckets table.Table[part, []pin]
	loads   table.Table[part, int]
	timers  table.Timers[string]
	// revision is shared by all pools, so one that is deleted and made again is never taken for the old.
	revision uint64
}

// part is a bucket or a worker of the pool with an id.
type part struct {
	pool   uint64
	number uint32
}

func (a part) less(b part) bool { return a.pool < b.pool || a.pool == b.pool && a.number < b.number }

// Pool is one pool. It never changes.
type Pool struct {
	Record *statepb.Pool
	// Revision is that of the latest change that routers need.
	Revision uint64
	Pins     int

	// journal lists the changes to pins after the revision floor. Only routers read it, so it is
	// in no snapshot. Its array is shared with earlier values, which never look past their own end.
	journal []change
	floor   uint64
}

// Spec returns the pool's file.
func (p *Pool) Spec() *api.PoolSpec { return p.Record.Layout.Spec }

func (p *Pool) idle() time.Duration { return p.Spec().PinIdle.AsDuration() }

// New returns a state with no pools.
func New() *State {
	return &State{
		pools:   table.New[string, *Pool](),
		buckets: table.NewFunc[part, []pin](part.less),
		loads:   table.NewFunc[part, int](part.less),
		timers:  table.NewTimers(func(a, b string) bool { return a < b }),
	}
}

// Clone returns a state to read, in constant time.
func (s *State) Clone() *State {
	return &State{pools: s.pools.Clone(), buckets: s.buckets.Clone(), loads: s.loads.Clone(), timers: s.timers.Clone(), revision: s.revision}
}

// Get returns a pool, or an error for the user.
func (s *State) Get(name string) (*Pool, error) {
	if p, ok := s.pools.Get(name); ok {
		return p, nil
	}
	return nil, api.Errorf(api.Error_not_found, "no pool is named %.80q; `muster pool list` shows them", name)
}

// All ranges over the pools by name.
func (s *State) All() iter.Seq[*Pool] { return s.pools.Values() }

// put stores a pool in place of the one with its name.
func (s *State) put(p *Pool) {
	var was time.Duration
	if old, ok := s.pools.Get(p.Spec().Name); ok {
		was = old.due()
	}
	s.timers.Move(p.Spec().Name, was, p.due())
	s.pools.Set(p.Spec().Name, p)
}

// due returns when the pool next needs a timer; zero for never. While it has routers, their
// reports drive everything but their own lapse.
func (p *Pool) due() (due time.Duration) {
	for _, r := range p.Record.Routers {
		if due == 0 || time.Duration(r.Expires) < due {
			due = time.Duration(r.Expires)
		}
	}
	emptying := func(w *statepb.PoolWorker) bool { return draining(w) && !w.Drained }
	if due == 0 && (p.Pins > 0 || len(p.Record.Windows) > 0 || p.has(emptying)) {
		return p.nextSweep()
	}
	return due
}

// NextDeadline returns when Expire next has work, and whether it ever will.
func (s *State) NextDeadline() (time.Duration, bool) { return s.timers.Next() }

// Expire ends the leases that have run out, and carries on with the pools that have no router.
func (s *State) Expire(tx *txn.Tx) {
	for name, due := s.timers.Due(tx.Now); due; name, due = s.timers.Due(tx.Now) {
		p, _ := s.pools.Get(name)
		e := s.edit(tx, p)
		e.lapse()
		e.finish()
	}
}

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) {
	w.Write(&statepb.PoolSnapshot{Revision: s.revision})
	table.WriteList(w, func(yield func(*statepb.PoolSnapshot) bool) {
		for p := range s.All() {
			if !yield(&statepb.PoolSnapshot{Pool: p.Record, Revision: p.Revision}) {
				return
			}
		}
	})
	for p := range s.All() {
		table.WriteList(w, func(yield func(*statepb.PoolPins) bool) {
			for _, bucket := range s.bucketsOf(p) {
				saved := &statepb.PoolPins{}
				for _, pin := range bucket {
					saved.Keys, saved.Pins = append(saved.Keys, pin.key), append(saved.Pins, uint32(pin.Pin))
					saved.Needs, saved.Used = append(saved.Needs, pin.needs), append(saved.Used, int64(pin.used))
				}
				if !yield(saved) {
					return
				}
			}
		})
	}
}

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	var head statepb.PoolSnapshot
	r.Read(&head)
	s.revision = head.Revision
	for _, saved := range slices.Collect(table.ReadList[statepb.PoolSnapshot](r)) {
		p := &Pool{Record: saved.Pool, Revision: saved.Revision, floor: saved.Revision}
		for pins := range table.ReadList[statepb.PoolPins](r) {
			s.loadBucket(p, pins)
		}
		s.put(p)
	}
}
