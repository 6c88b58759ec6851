package lockstep_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/server/controller/lockstep"
	"github.com/muster-fleet/muster/server/replica"
)

// rig is a log, a tree and a silencer for one run, "r", on the fake clock of synctest.
type rig struct {
	t             testing.TB
	driver        *lockstep.Driver
	began         time.Time
	changed, mail chan struct{}
	depose        func()

	mu          sync.Mutex
	state, view *fsm.State
	inbox       fanout.Inbox
	// agent gives the state of a word on a host, or nil if the host is silent.
	agent           func(host string, word *nodepb.Word) *nodepb.WordReport
	orders          map[string]*nodepb.Order // the latest, by host
	sends, barriers int
	largestBarrier  int
	refused         bool
	silenced        []string
}

func hostName(i int) string { return fmt.Sprintf("h%05d", i) }

func newRig(t testing.TB, hosts int, steps string, agent func(string, *nodepb.Word) *nodepb.WordReport) *rig {
	b := &rig{
		t: t, began: time.Now(), state: fsm.New(), agent: agent, orders: map[string]*nodepb.Order{},
		changed: make(chan struct{}, 1), mail: make(chan struct{}, 1),
	}
	var targets []selector.Host
	for i := range hosts {
		targets = append(targets, selector.Host{Name: hostName(i)})
		for _, event := range []api.HostTransition_Event{api.HostTransition_AgentConnected, api.HostTransition_Ready} {
			record, _ := b.state.Hosts.Get(hostName(i))
			b.state.Hosts.Observe(&txn.Tx{}, &statepb.HostObservation{Name: hostName(i), From: record.GetStatus(), Event: event})
		}
	}
	compiled, err := workflow.Compile(workflow.Source{Name: "w", Text: "name: w\n" + steps}, workflow.Options{})
	b.check(err)
	spec := &statepb.RunSpec{Id: "r", Plan: compiled.Plan}
	b.check(run.Prepare(spec, targets))
	b.command(&statepb.RunCommand{Op: &statepb.RunCommand_Start{Start: spec}})
	b.lead()
	t.Cleanup(func() { b.depose() })
	return b
}

func (b *rig) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// lead starts a controller that knows only the log.
func (b *rig) lead() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	b.driver, b.depose = lockstep.New(hclog.NewNullLogger()), func() { cancel(); <-done }
	go func() {
		defer close(done)
		b.driver.Lead(ctx, b, b, b)
	}()
}

func (b *rig) command(command *statepb.RunCommand) {
	_, err := b.Commit(context.Background(), &statepb.Command{Op: &statepb.Command_Run{Run: command}})
	b.check(err)
}

// after lets time pass, with a tick in the log at its end, and describes the run.
func (b *rig) after(elapsed time.Duration) *api.Run {
	time.Sleep(elapsed)
	synctest.Wait()
	b.command(&statepb.RunCommand{Voters: &statepb.Voters{}})
	synctest.Wait()
	b.driver.Recover(context.Background())
	r, err := b.View().Runs.Get("r")
	b.check(err)
	return b.driver.Describe(r, true)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (b *rig) View() *fsm.State {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.view
}

func (b *rig) Subscribe(...replica.Interest) (<-chan struct{}, func()) { return b.changed, func() {} }

func (b *rig) Commit(_ context.Context, command *statepb.Command) (txn.Value, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if barrier := command.GetRun().GetBarrier(); barrier != nil {
		if len(b.silenced) > 0 && !b.refused { // The commit that follows a mute fails once.
			b.refused = true
			return nil, api.Errorf(api.Error_busy, "busy")
		}
		b.barriers, b.largestBarrier = b.barriers+1, max(b.largestBarrier, barrier.SizeVT())
	}
	results, err := b.state.Apply(&txn.Tx{Now: time.Second + time.Since(b.began)}, []*statepb.Command{command.CloneVT()})
	if err != nil {
		return nil, err
	}
	b.view = b.state.Clone()
	signal(b.changed)
	return replica.Outcome(results[0])
}

func (b *rig) Send(payload []byte, targets []fanout.Target) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sends++
	order := &nodepb.Order{}
	err := order.UnmarshalVT(payload)
	for _, target := range targets {
		var private nodepb.HostOrder
		err = errors.Join(err, private.UnmarshalVT(target.Private))
		b.orders[target.Host] = order
		report := &nodepb.Report{Run: order.Run, Sequence: order.Sequence}
		for _, word := range order.Words {
			if slices.Contains(private.Words, word.Number) {
				if state := b.agent(target.Host, word); state != nil {
					state.Word = word.Number
					report.Words = append(report.Words, state)
				}
			}
		}
		if len(report.Words) == len(private.Words) {
			b.report(target.Host, report)
		}
	}
	return err
}

func (b *rig) report(host string, report *nodepb.Report) {
	payload, _ := report.MarshalVT()
	b.inbox.Reports = append(b.inbox.Reports, fanout.Report{Host: host, Payload: payload})
	signal(b.mail)
}

func (b *rig) Mail() <-chan struct{} { return b.mail }

func (b *rig) Collect() (inbox fanout.Inbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	inbox, b.inbox = b.inbox, inbox
	return inbox
}

func (b *rig) Mute(_ context.Context, _, _ string, hosts []string, _ *api.MuteAction) error {
	b.silenced = hosts
	return nil
}

func (b *rig) Unmute(context.Context, string, []string) error { return errors.New("no\nanswer") }

func success() *nodepb.WordReport {
	return &nodepb.WordReport{State: nodepb.WordReport_succeeded}
}

func TestABarrierIsOneOrderAndOneSmallCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hosts = 10_000
		b := newRig(t, hosts, "steps: [{id: s, for_each: [a, b, c], run: [x]}]", func(string, *nodepb.Word) *nodepb.WordReport {
			return success()
		})
		// No time passes, so nothing waited for a repeat. The fourth order says that there are no words left.
		if run := b.after(0); run.Counts.Succeeded != hosts || b.sends != 4 || b.barriers != 3 || b.largestBarrier > 8 {
			t.Errorf("%v after %d orders and %d barriers of up to %d bytes", run.Counts, b.sends, b.barriers, b.largestBarrier)
		}
	})
}

func TestAFleetOfDifferentFailuresFitsOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newRig(t, 5000, "steps: [{id: s, run: [x]}]", func(host string, _ *nodepb.Word) *nodepb.WordReport {
			return &nodepb.WordReport{State: nodepb.WordReport_failed, ExitCode: 3, Error: host + "\x1b\n" + strings.Repeat("é", 1000)}
		})
		run := b.after(0)
		if b.largestBarrier > 2*limits.ErrorsPerBarrier*limits.StepErrorBytes || run.Counts.Failed != 5000 || run.Hosts[4999].ExitCode != 3 {
			t.Errorf("%v in a barrier of %d bytes", run.Counts, b.largestBarrier)
		}
		b.check(limits.CheckText("the error", run.Hosts[0].Error, limits.StepErrorBytes))
	})
}

func TestSilenceIsUnresponsiveAndThenUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newRig(t, 2, "steps: [{id: a, run: [x]}, {id: b, run: [x]}]\nfinally: [{id: f, run: [x]}]", func(host string, _ *nodepb.Word) *nodepb.WordReport {
			if host == hostName(1) {
				return nil
			}
			return success()
		})
		b.driver.Recover(t.Context())
		if run := b.after(0); run.Hosts[1].Unresponsive {
			t.Errorf("unresponsive after one missed repeat: %v", run)
		}
		if run := b.after(time.Second); !slices.Equal(run.Barriers[0].Unresponsive, []string{hostName(1)}) {
			t.Errorf("not unresponsive after two: %v", run)
		}
		if run := b.after(27 * time.Second); run.Counts.Running != 2 {
			t.Errorf("given up on too soon: %v", run)
		}
		// Cleanup does not wait for the limit all over again.
		run := b.after(2 * time.Second)
		if lost := run.Hosts[1]; run.State != api.Run_failed || lost.Result != api.RunHost_unreachable || lost.Step != "a" || lost.CleanupError == "" {
			t.Errorf("got %v", run)
		}

		// When the host returns, it is told that its word is no longer open.
		b.mu.Lock()
		clear(b.orders)
		b.report(hostName(1), &nodepb.Report{Run: "r", Sequence: 2, Words: []*nodepb.WordReport{{Word: 1, State: nodepb.WordReport_running}}})
		b.mu.Unlock()
		b.after(0)
		if order := b.orders[hostName(1)]; order.GetSequence() <= 2 || len(order.GetWords()) != 0 {
			t.Errorf("it was sent %v", order)
		}
	})
}

func TestARebootHasItsOwnDeadlineThroughATakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newRig(t, 1, "steps: [{id: a, reboot: true, timeout: 5m}]", func(string, *nodepb.Word) *nodepb.WordReport { return nil })
		b.after(4 * time.Minute)
		b.depose()
		b.lead()
		if run := b.after(59 * time.Second); run.Over() {
			t.Errorf("given up on too soon: %v", run)
		}
		b.after(time.Second)
		if run := b.after(time.Second); run.State != api.Run_failed || !strings.Contains(run.Reason, "did not come back within 5m") {
			t.Errorf("got %v", run)
		}
	})
}

func TestProgressDoesNotFallInATakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var awayUntil time.Time
		b := newRig(t, 2, "steps: [{id: a, run: [x]}]", func(host string, _ *nodepb.Word) *nodepb.WordReport {
			switch {
			case time.Now().Before(awayUntil):
				return nil
			case host == hostName(0):
				return success()
			}
			return &nodepb.WordReport{State: nodepb.WordReport_running, Progress: 50}
		})
		before := b.after(time.Second)
		b.depose()
		awayUntil = time.Now().Add(time.Second / 2)
		b.lead()
		if after := b.after(0); before.Progress != 75 || !after.EqualVT(before) {
			t.Errorf("before: %v\nafter: %v", before, after)
		}
	})
}

func TestSilencesAreStepsAndCommitsAreRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newRig(t, 2, "steps: [{id: m, mute: {for: 1m}}, {id: a, run: [x]}]\nfinally: [{id: u, unmute: true}]", func(string, *nodepb.Word) *nodepb.WordReport {
			return success()
		})
		run := b.after(time.Second - time.Millisecond)
		if len(b.silenced) != 2 || run.State != api.Run_failed || run.Hosts[0].Step != "u" || run.Hosts[0].Error != "no answer" {
			t.Errorf("muted %v, and ended as %v", b.silenced, run)
		}
	})
}
