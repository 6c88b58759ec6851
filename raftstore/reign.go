package raftstore

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxFlights bounds the entries proposed and not yet applied. Commands that
	// wait for a place share the next entry, so a low bound makes large batches.
	maxFlights = 1
	// tickInterval bounds the cluster time that is lost with a leader while a
	// timer is pending.
	tickInterval = 500 * time.Millisecond
	// minTickInterval lets timers that are close together share a tick.
	minTickInterval = time.Millisecond
)

// reign is one unbroken spell of leadership.
type reign[R any] struct {
	store *Store[R]
	term  uint64
	ctx   context.Context
	stop  context.CancelFunc
	wake  signal
	reads reads

	// open is set once the opening entry has applied, and with it every entry of
	// earlier terms. Cluster time then runs on from base.
	open   atomic.Bool
	base   time.Duration
	opened time.Time

	mu             sync.Mutex
	urgent, normal queue[R]
	flights        []flight[R]
	holds          int // transfers under way, during which nothing is proposed
	ended          bool
	stamped        time.Duration // the latest stamp proposed
}

// flight is an entry on its way through Raft. A tick has no batches.
type flight[R any] struct {
	data    []byte
	batches []*batch[R]
}

func (s *Store[R]) beginReign(term uint64) *reign[R] {
	opening := openingEntry()
	r := &reign[R]{
		store: s, term: term, wake: newSignal(),
		reads:   reads{wake: newSignal(), advanced: newSignal()},
		urgent:  queue[R]{limit: urgentQueueBytes},
		normal:  queue[R]{limit: queueBytes},
		flights: []flight[R]{{data: opening}},
	}
	r.ctx, r.stop = context.WithCancel(s.ctx)
	s.reign.Store(r)
	s.workers.Go(func() { r.propose(opening) })
	s.workers.Go(r.confirmReads)
	s.workers.Go(r.promoteLeftovers)
	return r
}

func (r *reign[R]) now() time.Duration { return r.base + time.Since(r.opened) }

// propose is the one goroutine that stamps and proposes. It ignores Raft's
// futures: an entry is either applied, or this reign ends.
func (r *reign[R]) propose(opening []byte) {
	r.store.raft.Apply(opening, 0)
	tick := time.NewTimer(never)
	defer tick.Stop()
	for {
		data, wait := r.nextEntry()
		if data != nil {
			r.store.raft.Apply(data, 0)
			continue
		}
		var due <-chan time.Time
		if wait != never {
			tick.Reset(wait)
			due = tick.C
		}
		select {
		case <-r.wake:
			// Callers that were woken together get to share the entry.
			runtime.Gosched()
		case <-due:
		case <-r.ctx.Done():
			return
		}
	}
}

// nextEntry packs what is waiting, or says how long it is until a tick is due.
func (r *reign[R]) nextEntry() (data []byte, wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.open.Load() || r.ended || r.holds > 0 || len(r.flights) == maxFlights {
		return nil, never
	}
	now := r.now()
	batches := r.normal.take(r.urgent.take(nil))
	if len(batches) == 0 {
		deadline := time.Duration(r.store.replica.deadline.Load())
		if deadline == never || len(r.flights) > 0 {
			return nil, never
		}
		if due := min(max(deadline, r.stamped+minTickInterval), r.stamped+tickInterval); due > now {
			return nil, due - now
		}
	}
	size := 1 + 3*binary.MaxVarintLen64
	for _, b := range batches {
		size += b.bytes
	}
	r.stamped = now
	data = appendStamp(make([]byte, 0, size), Stamp{Term: r.term, Time: now, Wall: wallClock()})
	for _, b := range batches {
		for _, command := range b.commands {
			data = appendBytes(data, command)
		}
	}
	r.flights = append(r.flights, flight[R]{data, batches})
	return data, 0
}

// landed answers the callers of an applied entry, if it is this reign's. Raft
// applies the very slice that it was given, which tells an entry from an equal one.
func (r *reign[R]) landed(data []byte, results []R, void bool) {
	r.mu.Lock()
	if len(r.flights) == 0 || &r.flights[0].data[0] != &data[0] {
		r.mu.Unlock()
		return
	}
	batches := r.flights[0].batches
	r.flights = slices.Delete(r.flights, 0, 1)
	if !r.open.Load() && !void {
		r.base, r.opened = time.Duration(r.store.replica.time.Load()), time.Now()
		r.stamped = r.base
		r.open.Store(true)
		r.store.stirred.raise()
	}
	r.mu.Unlock()
	r.wake.raise()
	for _, b := range batches {
		if void {
			b.finish(nil, ErrNotLeader)
			continue
		}
		b.finish(slices.Clone(results[:len(b.commands)]), nil)
		results = results[len(b.commands):]
	}
}

// end answers everyone who is still waiting.
func (r *reign[R]) end() {
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	for _, f := range r.flights {
		for _, b := range f.batches {
			b.finish(nil, fmt.Errorf("%w: leadership was lost", ErrUnknownOutcome))
		}
	}
	for _, b := range slices.Concat(r.urgent.batches, r.normal.batches) {
		b.finish(nil, ErrNotLeader)
	}
	r.flights, r.urgent.batches, r.normal.batches = nil, nil, nil
}
