// Package alerts keeps receivers in step with the state. It works from levels, not events: each
// pass compares what should be firing and silenced with what a receiver was told, so a new
// controller needs nothing from the last one.
package alerts

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/server/controller"
	"github.com/muster-fleet/muster/server/replica"
)

const (
	// pace is the least time between passes, so that hosts lost together are reported together.
	pace = 100 * time.Millisecond
	// idlePeriod is the most, which notices what changes by time alone.
	idlePeriod = time.Second
)

// Notifier is a server's side of alerting. The zero value is ready.
type Notifier struct {
	mu sync.Mutex
	// couriers are those of the present term, by receiver.
	couriers map[string]*courier
}

// Lead is the controller's loop.
func (n *Notifier) Lead(ctx context.Context, term *controller.Term) {
	changed, unsubscribe := term.Subscribe(replica.Interest{Topic: api.Event_alert}, replica.Interest{Topic: api.Event_host})
	defer unsubscribe()
	var running sync.WaitGroup
	defer running.Wait()
	defer n.employ(ctx, term, nil, &running)
	for {
		next := upkeep(ctx, term)
		n.employ(ctx, term, slices.Collect(term.View().Alerts.Receivers()), &running)
		if !sleep(ctx, pace, nil) || !sleep(ctx, next-pace, changed) {
			return
		}
	}
}

// employ gives each receiver one courier, dismisses the others, and wakes those that remain.
func (n *Notifier) employ(ctx context.Context, term *controller.Term, receivers []*api.Receiver, running *sync.WaitGroup) {
	n.mu.Lock()
	defer n.mu.Unlock()
	couriers := map[string]*courier{}
	for _, receiver := range receivers {
		c := n.couriers[receiver.Name]
		if c == nil || !c.receiver.EqualVT(receiver) {
			c = newCourier(term, receiver)
			work, dismiss := context.WithCancel(ctx)
			c.dismiss = dismiss
			running.Go(func() { c.run(work) })
		}
		couriers[receiver.Name] = c
		c.wake()
	}
	for name, c := range n.couriers {
		if couriers[name] != c {
			c.dismiss()
		}
	}
	n.couriers = couriers
}

func (n *Notifier) courier(receiver string) *courier {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.couriers[receiver]
}

// Trouble says why the latest attempt to reach a receiver failed, if it did.
func (n *Notifier) Trouble(receiver string) string {
	if c := n.courier(receiver); c != nil {
		if err := c.status().err; err != nil {
			return err.Error()
		}
	}
	return ""
}

// upkeep renews the mutes of runs that go on, once a third of their time has passed, and clears
// away what has lapsed. It returns how soon it has work again.
func upkeep(ctx context.Context, term *controller.Term) (next time.Duration) {
	state, now := term.View(), time.Now().UnixNano()
	next, lapsed := idlePeriod, false
	var renew []string
	for mute := range state.Alerts.Mutes() {
		lapsed = lapsed || mute.WallExpires <= now
		if len(mute.Hosts) > 0 && active(state, mute.Run) {
			if next = min(next, time.Duration(mute.Duration/6)); mute.WallExpires-now < mute.Duration/3*2 {
				renew = append(renew, mute.Run)
			}
		}
	}
	for failure := range state.Alerts.Failures() {
		lapsed = lapsed || failure.WallExpires <= now
	}
	if lapsed || renew != nil {
		// The next pass makes up for a failure.
		_ = commit(ctx, term, &statepb.AlertCommand{Op: &statepb.AlertCommand_Upkeep{Upkeep: &statepb.AlertUpkeep{Renew: slices.Compact(renew)}}})
	}
	return next
}

func active(state *fsm.State, run string) bool {
	r, err := state.Runs.Get(run)
	return err == nil && !r.Over()
}

func commit(ctx context.Context, term *controller.Term, command *statepb.AlertCommand) error {
	_, err := term.Commit(ctx, &statepb.Command{Op: &statepb.Command_Alert{Alert: command}})
	return err
}

// sleep waits for d or a signal, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-signal:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
