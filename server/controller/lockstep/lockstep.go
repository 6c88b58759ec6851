// Package lockstep is the controller's side of the state-word protocol (see order.proto). It turns
// the open words of each run into orders, and the reports that come back into barriers.
//
// It decides nothing that a successor could not: open words are in the log, and results stay in the
// agents' journals. So a new controller only sends the orders again.
package lockstep

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/replica"
)

// beat is the clock of repeats and of silence. Counting beats, not time, keeps a controller that
// was stalled from blaming its hosts.
const beat = limits.OrderInterval / 4

// Log is the replicated state, for one term.
type Log interface {
	View() *fsm.State
	Subscribe(...replica.Interest) (<-chan struct{}, func())
	Commit(context.Context, *statepb.Command) (txn.Value, error)
}

// Tree carries orders and reports; see [fanout.Root].
type Tree interface {
	Send(payload []byte, targets []fanout.Target) error
	Mail() <-chan struct{}
	Collect() fanout.Inbox
}

// Silencer carries out mute and unmute steps. Both must be safe to repeat.
type Silencer interface {
	Mute(ctx context.Context, run, step string, hosts []string, action *api.MuteAction) error
	Unmute(ctx context.Context, run string, hosts []string) error
}

// Driver drives the runs while its server leads.
type Driver struct {
	logger hclog.Logger

	mu       sync.Mutex
	trackers map[string]*tracker // by run; nil between terms
	// recovered is closed once this term's trackers know what those of the last one did.
	recovered chan struct{}
}

// term is the part of a Driver that lasts for one spell of leadership.
type term struct {
	*Driver
	ctx      context.Context
	log      Log
	tree     Tree
	silencer Silencer
	state    *fsm.State
	working  sync.WaitGroup
	// recovering counts down the beats for which answers may be held back.
	recovering int
}

// New returns a Driver that waits for Lead.
func New(logger hclog.Logger) *Driver {
	return &Driver{logger: logger, recovered: make(chan struct{})}
}

// Lead drives every run until ctx ends with the term.
func (d *Driver) Lead(ctx context.Context, log Log, tree Tree, silencer Silencer) {
	changed, unsubscribe := log.Subscribe(replica.Interest{Topic: api.Event_run})
	defer unsubscribe()
	t := &term{Driver: d, ctx: ctx, log: log, tree: tree, silencer: silencer, recovering: int(limits.ProgressRecovery / beat)}
	defer t.working.Wait()
	t.turn(func() { d.trackers = map[string]*tracker{} })
	defer t.end()

	beats := time.NewTicker(beat)
	defer beats.Stop()
	for {
		select {
		case <-changed:
			t.turn(func() {})
		case <-tree.Mail():
			inbox := tree.Collect()
			t.turn(func() { t.read(inbox) })
		case <-beats.C:
			t.turn(t.beat)
		case <-ctx.Done():
			return
		}
	}
}

// turn does one piece of work, then catches up with the log and commits the barriers that are complete.
func (t *term) turn(work func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	work()
	if state := t.log.View(); state != t.state {
		t.state = state
		t.follow()
	}
	heard := true
	for _, tracker := range t.trackers {
		tracker.commitBarriers()
		heard = heard && (t.recovering < 0 || tracker.heardAll())
	}
	if t.recovering == 0 || t.recovering > 0 && heard {
		t.recovering = -1
		close(t.recovered)
	}
}

func (t *term) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recovering >= 0 {
		close(t.recovered)
	}
	t.trackers, t.recovered = nil, make(chan struct{})
}

// follow keeps one tracker for each run that is not over.
func (t *term) follow() {
	for r := range t.state.Runs.Active() {
		if t.trackers[r.Spec.Id] == nil {
			t.trackers[r.Spec.Id] = newTracker(t, r)
		}
	}
	for id, tracker := range t.trackers {
		r, err := t.state.Runs.Get(id)
		if err == nil {
			tracker.follow(r)
		}
		if err != nil || r.Over() {
			delete(t.trackers, id)
		}
	}
}

func (t *term) beat() {
	if t.recovering > 0 {
		t.recovering--
	}
	for _, tracker := range t.trackers {
		tracker.beat()
	}
}

func (t *term) read(inbox fanout.Inbox) {
	for _, mail := range inbox.Reports {
		var report nodepb.Report
		if err := report.UnmarshalVT(mail.Payload); err != nil {
			t.logger.Warn("dropped a report that cannot be read", "host", mail.Host, "error", err)
			continue
		}
		if tracker := t.trackers[report.Run]; (tracker == nil || !tracker.hear(mail.Host, &report)) && len(report.Words) > 0 {
			t.dismiss(mail.Host, &report)
		}
	}
	for _, tracker := range t.trackers {
		tracker.resend(inbox.Resend)
	}
}

// dismiss tells a host that still works for a run that it has no words there any more.
func (t *term) dismiss(host string, report *nodepb.Report) {
	order := &nodepb.Order{Run: report.Run, Sequence: report.Sequence + 1}
	if r, err := t.state.Runs.Get(report.Run); err == nil {
		order.Sequence = r.Status.Sequence
	}
	t.send(encode(order), []fanout.Target{{Host: host}})
}

func (t *term) send(payload []byte, targets []fanout.Target) {
	if len(targets) == 0 {
		return
	}
	if err := t.tree.Send(payload, targets); err != nil {
		t.logger.Error("cannot send an order", "error", err)
	}
}

// commit writes a barrier, trying again for as long as its word is open in this term.
func (t *term) commit(barrier *statepb.Barrier) {
	command := &statepb.Command{Op: &statepb.Command_Run{Run: &statepb.RunCommand{Op: &statepb.RunCommand_Barrier{Barrier: barrier}}}}
	for {
		_, err := t.log.Commit(t.ctx, command)
		if err == nil || api.HasCode(err, api.Error_stale) || api.HasCode(err, api.Error_not_found) {
			return
		}
		t.logger.Debug("a barrier was not committed", "run", barrier.Run, "word", barrier.Word, "error", err)
		select {
		case <-time.After(beat):
		case <-t.ctx.Done():
			return
		}
	}
}

// encode is for generated messages, whose encoding cannot fail.
func encode(message txn.Value) []byte {
	data, _ := message.MarshalVT()
	return data
}

// Recover waits, for a short while at most, until the present term has heard how far its hosts are.
func (d *Driver) Recover(ctx context.Context) {
	d.mu.Lock()
	recovered := d.recovered
	d.mu.Unlock()
	select {
	case <-recovered:
	case <-time.After(limits.ProgressRecovery):
	case <-ctx.Done():
	}
}

// Describe returns a run as it is now or later, with what its hosts have reported.
func (d *Driver) Describe(r *run.Run, withHosts bool) *api.Run {
	observe, shown := run.Unobserved, new(uint32)
	if !r.Over() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if tracker := d.trackers[r.Spec.Id]; tracker != nil {
			observe, shown = tracker.observe, &tracker.shown
			if tracker.run.Status.Sequence > r.Status.Sequence {
				r = tracker.run
			}
		}
	}
	view := r.Describe(observe)
	// A retry starts its step from nothing, which must not take the run backwards.
	*shown = max(*shown, view.Progress)
	view.Progress = *shown
	if withHosts {
		view.Hosts = r.DescribeHosts(observe)
	}
	return view
}
