// Package router is a live routing.Table: it follows a pool, holds a lease, checks the workers,
// and commits the pins that requests need. The proxy and the client library are both built on it.
package router

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
)

// retryPause spaces attempts at a cluster or a worker that has just failed one.
const retryPause = 50 * time.Millisecond

// Config says what to route.
type Config struct {
	Pool string
	// Name is for `pool show`. The default is the machine's name and the process id.
	Name string
	// TLS is set if the workers speak it.
	TLS *tls.Config
	// Warn, if set, hears when the router's lease lapses, and with nil when it is back.
	Warn func(error)
}

// Router routes the requests of one pool.
type Router struct {
	routing.Table
	config  Config
	cluster api.RoutersClient
	id      uint64
	stop    context.CancelFunc
	running sync.WaitGroup
	closing sync.Once

	term atomic.Pointer[term]
	// joined is the revision to reach before the lease counts.
	joined atomic.Uint64
	// changed is closed and replaced when the table or the lease changes.
	changed atomic.Pointer[chan struct{}]
	// report asks for one ahead of time.
	report chan struct{}
	lease
	checks
}

// Start returns a router once it has a lease and the pool's table. ctx bounds only that.
func Start(ctx context.Context, cluster api.RoutersClient, config Config) (*Router, error) {
	host, _ := os.Hostname()
	config.Name = cmp.Or(config.Name, fmt.Sprintf("%s/%d", host, os.Getpid()))
	r := &Router{config: config, cluster: cluster, id: rand.Uint64(), report: make(chan struct{}, 1)}
	r.announce()
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.stop = stop
	err := r.renew(ctx)
	if err == nil {
		err = r.fetch(ctx, life)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.running.Go(func() { r.follow(life) })
	r.running.Go(func() { r.settle(life) })
	r.running.Go(func() { r.keepLease(life) })
	return r, nil
}

// Close reports the last use and gives up the lease, so that nothing waits for this router.
func (r *Router) Close() (err error) {
	r.closing.Do(func() {
		r.stop()
		r.running.Wait()
		err = r.leave()
	})
	return err
}

// Ready reports whether the router is within the guarantee: it has a lease, and has caught up.
func (r *Router) Ready() bool { return !r.cutOff() && r.Status().Revision >= r.joined.Load() }

// announce wakes those who wait for a change.
func (r *Router) announce() {
	next := make(chan struct{})
	if last := r.changed.Swap(&next); last != nil {
		close(*last)
	}
}

// await returns once done is true, or else with false when ctx ends.
func (r *Router) await(ctx context.Context, done func() bool) bool {
	for {
		changed := *r.changed.Load()
		if done() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (r *Router) follow(ctx context.Context) {
	for ctx.Err() == nil {
		if err := r.fetch(ctx, ctx); api.HasCode(err, api.Error_not_found) {
			pause(ctx, limits.RouterReport)
		} else if err != nil {
			pause(ctx, retryPause)
		}
	}
}

// fetch takes in one update. The checks that it starts last for life.
func (r *Router) fetch(ctx, life context.Context) error {
	update, err := r.cluster.FollowPool(ctx, &api.FollowPoolRequest{Pool: r.config.Pool, Router: r.id, After: r.Status().Revision})
	if err == nil {
		err = r.Apply(update)
	}
	if err != nil {
		return err
	}
	if update.Layout != nil {
		r.followWorkers(life)
		nudge(r.report) // A move's window opens once every router has reported it.
	}
	r.announce()
	return nil
}

// settle finds out when the other routers have what this one has.
func (r *Router) settle(ctx context.Context) {
	var wanted uint64
	for r.await(ctx, func() bool { wanted = r.Status().Unsettled; return wanted != 0 }) && ctx.Err() == nil {
		settled, err := r.cluster.AwaitRouters(ctx, &api.PoolRevision{Pool: r.config.Pool, Revision: wanted})
		if err != nil || settled.Revision < wanted {
			pause(ctx, retryPause)
			continue
		}
		r.Settle(settled.Revision)
		r.announce()
	}
}
