package alerts

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/alert"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/notify"
	"github.com/muster-fleet/muster/server/controller"
)

const (
	// refreshPeriod is how often an Alertmanager is told everything again, since it forgets
	// alerts that are not repeated, and may have been restarted.
	refreshPeriod = notify.Lifetime / 10

	firstRetry, lastRetry = 250 * time.Millisecond, 10 * time.Second
)

// courier serves one receiver, so that one that is slow or down delays no other.
type courier struct {
	term     *controller.Term
	receiver *api.Receiver
	woken    chan struct{}
	dismiss  context.CancelFunc
	latest   atomic.Pointer[status]

	// The rest belongs to run.
	client    *notify.Client
	refreshed time.Time
	// synced are the mutes that the Alertmanager's silences were last made to match.
	synced []*statepb.Mute
}

// status is the outcome of a courier's passes.
type status struct {
	// silenced counts the commands in the last state whose mutes the receiver has in full.
	silenced uint64
	err      error
}

func newCourier(term *controller.Term, receiver *api.Receiver) *courier {
	c := &courier{term: term, receiver: receiver, woken: make(chan struct{}, 1)}
	c.latest.Store(&status{})
	return c
}

func (c *courier) status() status { return *c.latest.Load() }

func (c *courier) wake() {
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

func (c *courier) run(ctx context.Context) {
	var err error
	if c.client, err = notify.New(c.receiver); err != nil {
		c.latest.Store(&status{err: err})
		return
	}
	defer c.client.Close()
	for retry := firstRetry; ctx.Err() == nil; {
		before := c.status()
		after := c.pass(ctx, before.silenced)
		c.latest.Store(&after)
		if after.err == nil {
			retry = firstRetry
			sleep(ctx, refreshPeriod, c.woken)
			continue
		}
		if before.err == nil && ctx.Err() == nil {
			c.term.Log.Warn("cannot reach an alert receiver; trying until it answers", "receiver", c.receiver.Name, "error", after.err)
		}
		sleep(ctx, retry, nil)
		retry = min(2*retry, lastRetry)
	}
}

// pass brings the receiver up to date with the state.
func (c *courier) pass(ctx context.Context, silenced uint64) (result status) {
	state, now := c.term.View(), time.Now()
	refresh := c.receiver.Kind == api.Receiver_alertmanager && now.Sub(c.refreshed) >= refreshPeriod
	result = status{silenced: state.Commands()}
	if result.err = c.syncSilences(ctx, state, inForce(state, now), refresh); result.err != nil {
		result.silenced = silenced
	}
	result.err = cmp.Or(result.err, c.syncAlerts(ctx, state, Firing(state, now), refresh))
	if refresh && result.err == nil {
		c.refreshed = now
	}
	return result
}

func (c *courier) syncSilences(ctx context.Context, state *fsm.State, mutes []*statepb.Mute, refresh bool) error {
	if c.receiver.Kind != api.Receiver_alertmanager || len(mutes) == 0 || !refresh && slices.Equal(mutes, c.synced) {
		return nil
	}
	authors, wanted := silences(state, c.receiver, mutes)
	if err := c.client.SyncSilences(ctx, authors, wanted); err != nil {
		return err
	}
	c.synced = mutes
	return nil
}

// syncAlerts sends what is new or changed, and then resolves what has ended or is now silenced.
func (c *courier) syncAlerts(ctx context.Context, state *fsm.State, firing []*api.Alert, refresh bool) error {
	told := map[string]*statepb.Notice{}
	notices := state.Alerts.Notices(c.receiver.Name)
	for _, notice := range notices {
		told[alert.Identity(notice.Alert)] = notice
	}
	var unrecorded, due, repeated, ended []*api.Alert
	for _, a := range firing {
		notice := told[alert.Identity(a)]
		delete(told, alert.Identity(a))
		switch {
		case a.SilencedBy != "" && notice != nil:
			ended = append(ended, a)
		case a.SilencedBy != "":
		case notice == nil:
			unrecorded, due = append(unrecorded, a), append(due, a)
		case !notice.Delivered || !notice.Alert.EqualVT(a):
			due = append(due, a)
		case refresh:
			repeated = append(repeated, a)
		}
	}
	for _, notice := range notices {
		if told[alert.Identity(notice.Alert)] != nil {
			ended = append(ended, notice.Alert)
		}
	}
	return c.deliver(ctx, state.Access.Cluster().GetId(), unrecorded, due, repeated, ended)
}

func (c *courier) deliver(ctx context.Context, cluster string, unrecorded, due, repeated, ended []*api.Alert) (err error) {
	// each does one thing to alerts in batches, and nothing after an error.
	each := func(alerts []*api.Alert, send func(context.Context, string, []*api.Alert) error, note func([]*api.Alert) *statepb.NoticeUpdate) {
		for batch := range slices.Chunk(alerts, limits.AlertBatch) {
			if err == nil && send != nil {
				err = send(ctx, cluster, batch)
			}
			if err == nil && note != nil {
				update := note(batch)
				update.Receiver = c.receiver
				err = commit(ctx, c.term, &statepb.AlertCommand{Op: &statepb.AlertCommand_Notices{Notices: update}})
			}
		}
	}
	each(unrecorded, nil, func(batch []*api.Alert) *statepb.NoticeUpdate { return &statepb.NoticeUpdate{Sending: batch} })
	each(due, c.client.Fire, func(batch []*api.Alert) *statepb.NoticeUpdate { return &statepb.NoticeUpdate{Delivered: batch} })
	each(ended, c.client.Resolve, func(batch []*api.Alert) *statepb.NoticeUpdate { return &statepb.NoticeUpdate{Resolved: batch} })
	each(repeated, c.client.Fire, nil)
	return err
}
