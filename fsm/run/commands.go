package run

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

// turn is one command, or one round of timers.
type turn struct {
	*State
	World
	tx *txn.Tx
	// reschedule is set when a run that waits for hosts may now get them.
	reschedule bool
}

// editor changes a private copy of a run, which commit stores.
type editor struct {
	*turn
	*Run
}

func (t *turn) edit(r *Run) editor {
	return editor{t, &Run{
		Spec: r.Spec, Status: r.Status.CloneVT(), graph: r.graph,
		steps: r.steps.Clone(), ready: r.ready.Clone(), outcomes: r.outcomes.Clone(),
	}}
}

// commit takes the run as far as it can go, and stores it.
func (e editor) commit() {
	e.advance()
	e.Status.Sequence++
	e.put(e.Run)
}

func (e editor) emit(kind, detail string) {
	e.tx.Emit(txn.Event{Topic: api.Event_run, Key: e.Spec.Id, Kind: kind, Detail: detail})
}

// Apply runs one command. Its value names the run, if it is about one.
func (s *State) Apply(tx *txn.Tx, world World, command *statepb.RunCommand) (txn.Value, error) {
	t := &turn{State: s, World: world, tx: tx}
	defer t.schedule()
	if command.Voters != nil {
		s.voters = command.Voters
	}
	switch op := command.Op.(type) {
	case *statepb.RunCommand_Start:
		return t.start(op.Start)
	case *statepb.RunCommand_Barrier:
		return t.change(op.Barrier.Run, func(e editor) error { return e.barrier(op.Barrier) })
	case *statepb.RunCommand_Pause:
		return t.change(op.Pause.Id, editor.pause)
	case *statepb.RunCommand_Resume:
		return t.change(op.Resume.Id, func(e editor) error { return e.resume(op.Resume.RerunUnknown) })
	case *statepb.RunCommand_Approve:
		return t.change(op.Approve.Id, func(e editor) error { return e.approve(op.Approve.Step) })
	case *statepb.RunCommand_Cancel:
		return t.change(op.Cancel.Id, func(e editor) error { return e.cancel(op.Cancel.Force) })
	}
	if command.Voters == nil {
		return nil, txn.ErrUnknownCommand
	}
	return nil, nil
}

// change edits a run. If the edit fails it must have touched nothing but its copy.
func (t *turn) change(id string, edit func(editor) error) (txn.Value, error) {
	r, err := t.Get(id)
	if err != nil {
		return nil, err
	}
	e := t.edit(r)
	if err := edit(e); err != nil {
		return nil, err
	}
	e.commit()
	return &api.RunRequest{Id: id}, nil
}

func (t *turn) start(spec *statepb.RunSpec) (txn.Value, error) {
	if _, taken := t.runs.Get(spec.Id); taken {
		return nil, api.Errorf(api.Error_exists, "there is a run %s already; start again", spec.Id)
	}
	spec.Actor, spec.WallStarted = t.tx.Actor, t.tx.Wall.UnixNano()
	e := editor{t, newRun(spec)}
	if err := e.enqueue(e.everyone); err != nil {
		return nil, err
	}
	e.emit("started", spec.Plan.Name+" on "+countHosts(len(spec.Hosts)))
	e.commit()
	return &api.RunRequest{Id: spec.Id}, nil
}

// enqueue makes the run wait for hosts, behind all others of its priority.
func (e editor) enqueue(hosts hostset.Set) error {
	if e.active.Len() >= limits.ActiveRuns {
		return api.Errorf(api.Error_too_large, "%d runs are in progress, which is the limit; wait for some or cancel them", limits.ActiveRuns)
	}
	e.Status.Phase, e.Status.Order, e.Status.Todo = statepb.RunStatus_queued, e.nextOrder(), hosts
	if e.plan.Preparation > 0 {
		e.Status.Unprepared = hosts
	}
	e.reschedule = true
	return nil
}

func (e editor) refuse(why string) error {
	return api.Errorf(api.Error_conflict, "run %s %s", e.Spec.Id, why)
}

// checkGoing refuses a run that is over, or has nothing but cleanup ahead of it.
func (e editor) checkGoing() error {
	switch {
	case e.Over():
		return e.refuse("is over: " + e.state().String())
	case e.stopping():
		return e.refuse("is coming to its end: " + e.reason())
	}
	return nil
}

func (e editor) pause() error {
	if err := e.checkGoing(); err != nil || e.Status.Paused {
		return err
	}
	e.Status.Paused, e.Status.BlockedBy, e.Status.Recheck = true, "", 0
	e.reschedule = true // runs behind it need no longer wait
	e.emit("paused", "")
	return nil
}

func (e editor) resume(rerunUnknown bool) error {
	if e.Over() {
		return e.restart(rerunUnknown)
	}
	if err := e.checkGoing(); err != nil {
		return err
	}
	if !e.Status.Paused {
		if len(e.approvals()) > 0 {
			return e.refuse("waits for an approval; give it with `muster run approve " + e.Spec.Id + "`")
		}
		return nil
	}
	e.Status.Paused, e.reschedule = false, true
	e.emit("resumed", "")
	return nil
}

// restart takes up every host that has not succeeded. Hosts keep the steps that they have passed,
// except for silences and cleanup, whose effect ended with the run.
func (e editor) restart(rerunUnknown bool) error {
	status := e.Status
	unfinished := hostset.Minus(e.everyone, status.Succeeded)
	if len(unfinished) == 0 {
		return e.refuse("has succeeded on every host; there is nothing to resume")
	}
	for outcome := range e.outcomes.Values() {
		if step := e.Step(outcome.GetStep()); outcome.Result == api.RunHost_unknown && !step.Idempotent && !rerunUnknown {
			return e.refuse("does not know whether step " + step.Id + " did its work on " + list(e.Names(outcome.Hosts)) +
				"; look there, and if it is safe to run again, resume with --rerun-unknown")
		}
	}
	if err := e.enqueue(unfinished); err != nil {
		return err
	}
	status.Failed, status.Taken, status.RerunUnknown = nil, uint32(hostset.Len(status.Succeeded)), rerunUnknown
	status.Cancelled, status.StoppedBy, status.Ended, status.WallEnded = false, "", 0, 0
	e.outcomes = table.New[int, *statepb.HostOutcome]()
	for _, old := range slices.Collect(e.steps.Values()) {
		if step := e.Step(old.Step); ByController(step) || e.IsCleanup(old.Step) && !step.Once {
			redo := e.editStep(old.Step)
			redo.Passed = hostset.Minus(redo.Passed, unfinished)
			e.putStep(redo)
		}
	}
	e.emit("resumed", "on "+countHosts(hostset.Len(unfinished)))
	return nil
}

func (e editor) approve(id string) error {
	var open []string
	var chosen []*statepb.OpenWord
	for _, word := range e.approvals() {
		step := e.Step(word.Step).Id
		open = append(open, step)
		if id == "" || id == step {
			chosen = append(chosen, word)
		}
	}
	if len(open) == 0 {
		return e.refuse("waits for no approval")
	}
	if len(chosen) != 1 {
		return e.refuse("waits for the approval of " + strings.Join(open, " and of ") + "; name one with --step")
	}
	e.emit("approved", e.Step(chosen[0].Step).Id)
	e.close(chosen[0], nil)
	return nil
}

func (e editor) cancel(force bool) error {
	if e.Over() {
		return e.refuse("is over: " + e.state().String())
	}
	if !e.Status.Cancelled {
		e.Status.Cancelled, e.Status.Paused = true, false
		e.Status.StoppedBy = cmp.Or(e.Status.StoppedBy, "cancelled by "+e.tx.Actor)
		e.emit("cancelling", "")
	}
	if force && e.Status.Phase != statepb.RunStatus_queued {
		e.abandon()
		for _, word := range e.Status.Words {
			if e.OnAgents(word) {
				e.fail(&statepb.HostOutcome{
					Hosts: word.Hosts, Step: &word.Step, Result: api.RunHost_unknown, ExitCode: -1,
					Error: "the run was cancelled by force before this step had a result",
				})
			}
		}
		e.Status.Words = nil
		e.endWave(false)
	}
	return nil
}

// approvals returns the words that wait for a person.
func (r *Run) approvals() (words []*statepb.OpenWord) {
	for _, word := range r.Status.Words {
		if word.Number != 0 && r.Step(word.Step).GetApprove() != nil {
			words = append(words, word)
		}
	}
	return words
}
