package service

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/pool"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/replica"
)

// Routers serves api.Routers. What each router has acknowledged stays out of the log: it is a fact
// about the router, which repeats it to any new leader.
type Routers struct {
	*Core

	mu        sync.Mutex
	followers map[string]*followers // by pool
}

type followers struct {
	acknowledged map[uint64]uint64 // by router
	// Pins make no events, so their writers wake those who wait. Each channel is closed and replaced.
	written, acknowledging chan struct{}
}

// with calls use under the lock.
func (s *Routers) with(name string, use func(*followers)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.followers[name] == nil {
		if s.followers == nil {
			s.followers = map[string]*followers{}
		}
		pools := s.Replica.View().Pools
		maps.DeleteFunc(s.followers, func(name string, _ *followers) bool { _, err := pools.Get(name); return err != nil })
		s.followers[name] = &followers{acknowledged: map[uint64]uint64{}, written: make(chan struct{}), acknowledging: make(chan struct{})}
	}
	use(s.followers[name])
}

func wake(waiting *chan struct{}) {
	close(*waiting)
	*waiting = make(chan struct{})
}

func (f *followers) acknowledge(p *pool.Pool, router, revision uint64) {
	if len(f.acknowledged) > 2*limits.PoolRouters {
		clear(f.acknowledged) // Those who are still there say it again within a second.
	}
	if revision <= p.Revision && revision > f.acknowledged[router] {
		f.acknowledged[router] = revision
		wake(&f.acknowledging)
	}
}

// watch calls check, under the lock, now and whenever the pool or the chosen channel may have
// changed, until it is done. It returns the state that check saw last.
func (s *Routers) watch(ctx context.Context, name string, revision uint64, channel func(*followers) chan struct{},
	check func(*followers, *pool.Pool) (done bool),
) (*fsm.State, *pool.Pool, error) {
	if p, err := s.Replica.View().Pools.Get(name); err != nil || p.Revision < revision {
		// A new leader may not have caught up with the caller yet.
		if _, _, err := s.readPool(ctx, name); err != nil {
			return nil, nil, err
		}
	}
	changed, stop := s.Replica.Subscribe(replica.Interest{Topic: api.Event_pool, Key: name})
	defer stop()
	// A writer that gave up on its call wakes nobody.
	again := time.NewTicker(limits.RouterReport)
	defer again.Stop()
	for done := false; ; {
		var woken chan struct{}
		s.with(name, func(f *followers) { woken = channel(f) })
		state := s.Replica.View()
		p, err := state.Pools.Get(name)
		if err != nil {
			return nil, nil, err
		}
		if s.with(name, func(f *followers) { done = check(f, p) }); done {
			return state, p, nil
		}
		select {
		case <-woken:
		case <-changed:
		case <-again.C:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// FollowPool takes a router's acknowledgement, and gives it what has changed since.
func (s *Routers) FollowPool(ctx context.Context, request *api.FollowPoolRequest) (*api.PoolUpdate, error) {
	var settled uint64
	until := time.Now().Add(limits.RouterReport)
	state, p, err := s.watch(ctx, request.Pool, request.After, func(f *followers) chan struct{} { return f.written }, func(f *followers, p *pool.Pool) bool {
		f.acknowledge(p, request.Router, request.After)
		settled = p.Settled(f.acknowledged)
		return p.Revision != request.After || time.Now().After(until)
	})
	if err != nil {
		return nil, err
	}
	return state.Pools.Update(p, request.After, settled), nil
}

// AwaitRouters waits until every router with a lease has a revision. One that joins later loads it.
func (s *Routers) AwaitRouters(ctx context.Context, request *api.PoolRevision) (*api.PoolRevision, error) {
	var settled uint64
	_, _, err := s.watch(ctx, request.Pool, request.Revision, func(f *followers) chan struct{} { return f.acknowledging }, func(f *followers, p *pool.Pool) bool {
		settled = p.Settled(f.acknowledged)
		return settled >= min(request.Revision, p.Revision)
	})
	return &api.PoolRevision{Revision: settled}, err
}

// ReportUse commits a router's report.
func (s *Routers) ReportUse(ctx context.Context, report *api.RouterReport) (*api.RouterLease, error) {
	if len(report.Pins) > limits.ReportPins || len(report.Slots) > limits.PoolSlots ||
		max(len(report.Workers), len(report.Healthy), len(report.Unhealthy)) > 2*limits.PoolWorkers {
		return nil, api.Errorf(api.Error_too_large, "the report lists more pins, slots or workers than a router may")
	}
	if err := limits.CheckText("the router's name", report.Name, limits.PoolTextBytes); err != nil {
		return nil, err
	}
	slices.Sort(report.Pins)
	for _, votes := range []*[]uint32{&report.Healthy, &report.Unhealthy} {
		*votes = slices.Compact(slices.Sorted(slices.Values(*votes)))
	}
	lease, err := replica.As[api.RouterLease](s.write(ctx, poolCommand(&statepb.PoolCommand{Op: &statepb.PoolCommand_Report{Report: report}})))
	s.written(report.Pool, err)
	return lease, err
}

// PinCode commits a claim.
func (s *Routers) PinCode(ctx context.Context, claim *api.PinClaim) (*api.PoolRevision, error) {
	if api.PinClaim_Kind_name[int32(claim.Kind)] == "" {
		return nil, api.Errorf(api.Error_invalid, "the claim is of an unknown kind")
	}
	reached, err := replica.As[api.PoolRevision](s.write(ctx, poolCommand(&statepb.PoolCommand{Op: &statepb.PoolCommand_Pin{Pin: claim}})))
	s.written(claim.Pool, err)
	return reached, err
}

func (s *Routers) written(name string, err error) {
	if err == nil {
		s.with(name, func(f *followers) { wake(&f.written) })
	}
}
