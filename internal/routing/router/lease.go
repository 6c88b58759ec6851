package router

import (
	"context"
	"errors"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// leaveWait bounds the goodbye. Without one, the lease runs out by itself.
const leaveWait = time.Second

// lease belongs to whichever goroutine reports.
type lease struct {
	sequence uint64
	// after is the cluster's time at the last answer.
	after int64
	// unsent holds the use that no report has got through yet.
	unsent *api.RouterReport
}

// term is one unbroken spell of the lease. It ends before the cluster could let that lapse.
type term struct {
	context.Context
	end    context.CancelFunc
	expiry *time.Timer
}

// cutOff reports whether the lease may have lapsed.
func (r *Router) cutOff() bool { return r.term.Load().Err() != nil }

// renew sends one report.
func (r *Router) renew(ctx context.Context) error { return r.send(ctx, false) }

func (r *Router) send(ctx context.Context, leaving bool) error {
	if r.unsent == nil {
		r.unsent = &api.RouterReport{Pool: r.config.Pool, Router: r.id, Name: r.config.Name}
	}
	report := r.unsent
	r.sequence++
	report.Sequence, report.After, report.Leaving = r.sequence, r.after, leaving
	report.Healthy, report.Unhealthy = r.verdicts()
	r.Gather(report)

	sent := time.Now()
	answer, err := r.cluster.ReportUse(ctx, report)
	if err != nil {
		return err
	}
	r.unsent = nil
	if report.Revision != 0 || r.after == 0 {
		r.after = answer.Time
	} else {
		nudge(r.report)
	}
	r.extend(limits.RouterLease*9/10-time.Since(sent), answer.Revision)
	return nil
}

// extend prolongs the present term, or begins one that counts from a revision.
func (r *Router) extend(left time.Duration, revision uint64) {
	last := r.term.Load()
	if last != nil && last.expiry.Stop() {
		last.expiry.Reset(left)
		return
	}
	if last != nil && left <= 0 {
		return
	}
	next := &term{}
	next.Context, next.end = context.WithCancel(context.Background())
	next.expiry = time.AfterFunc(left, func() {
		next.end()
		r.warn(errors.New("the lease on the pool could not be renewed"))
		r.announce()
	})
	r.joined.Store(revision)
	if r.term.Store(next); last != nil {
		r.warn(nil)
	}
}

func (r *Router) warn(err error) {
	if r.config.Warn != nil {
		r.config.Warn(err)
	}
}

func (r *Router) keepLease(ctx context.Context) {
	for {
		select {
		case <-r.report:
		case <-time.After(min(limits.RouterReport, r.Layout().Spec.PinIdle.AsDuration()/4)):
		case <-ctx.Done():
			return
		}
		bounded, cancel := context.WithTimeout(ctx, limits.RouterLease)
		_ = r.renew(bounded) // The next report carries what this one did, and the term's timer notices an outage.
		cancel()
	}
}

func (r *Router) leave() error {
	if r.term.Load() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveWait)
	defer cancel()
	err := r.send(ctx, true)
	r.term.Load().expiry.Stop()
	r.term.Load().end()
	r.announce()
	if api.HasCode(err, api.Error_not_found) {
		return nil
	}
	return err
}
