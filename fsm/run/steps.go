package run

import (
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
)

// advance opens every word that may open, and moves on from a phase that has none left.
func (e editor) advance() {
	status := e.Status
	if status.Phase == statepb.RunStatus_steps {
		if !status.Paused {
			e.openWords()
		}
		if e.stopping() {
			e.abandon()
		}
		if e.idle() {
			e.enter(statepb.RunStatus_cleanup, e.firstCleanup, uint32(len(e.nodes)))
		}
	}
	if status.Phase == statepb.RunStatus_cleanup {
		if e.openWords(); e.idle() {
			e.endWave(true)
		}
	}
	if status.Phase == statepb.RunStatus_queued && (e.stopping() || len(status.Todo) == 0) {
		e.finish()
	}
}

func (e editor) idle() bool { return len(e.Status.Words) == 0 && e.ready.Len() == 0 }

// halted reports whether the present phase may start nothing more.
func (e editor) halted() bool { return e.Status.Phase == statepb.RunStatus_steps && e.stopping() }

// enter begins a phase, whose steps are those from first up to end.
func (e editor) enter(phase statepb.RunStatus_Phase, first, end uint32) {
	e.Status.Phase = phase
	for index := first; index < end; index++ {
		if len(e.Step(index).Needs) == 0 {
			e.setReady(index, true)
		}
	}
}

func (e editor) setReady(index uint32, ready bool) {
	step := e.editStep(index)
	step.Ready = ready
	e.putStep(step)
}

// openWords begins the retries that are due, then the steps that are ready, as far as an order has room.
func (e editor) openWords() {
	for _, word := range slices.Clone(e.Status.Words) {
		if word.Number == 0 && word.Deadline == 0 && !e.halted() {
			e.drop(word)
			e.open(word.Step, word.Attempt, hostset.Intersect(word.Hosts, e.standing()))
		}
	}
	for index, _, ok := e.ready.First(); ok && !e.halted() && e.hasRoomFor(index); index, _, ok = e.ready.First() {
		e.setReady(index, false)
		if targets, ok := e.targets(index); ok {
			e.open(index, 1, targets)
		}
	}
}

func (e editor) hasRoomFor(index uint32) bool {
	if len(e.Status.Words) >= limits.OpenWords {
		return false
	}
	size := e.wordBytes(e.Step(index))
	for _, word := range e.Status.Words {
		size += e.wordBytes(e.Step(word.Step))
	}
	return size <= limits.OpenWordBytes || len(e.Status.Words) == 0
}

// targets returns the hosts that must execute a step, having passed it for the others. It returns
// false if the step cannot run, which stops the run.
func (e editor) targets(index uint32) (hostset.Set, bool) {
	step, standing := e.Step(index), e.standing()
	targets := hostset.Minus(e.narrow(step, standing), e.passed(index))
	if step.GetJoin() != nil {
		targets = nil
	}
	if guard := step.Guard; guard != nil {
		targets = hostset.Minus(hostset.Intersect(targets, e.passed(guard.Entered)), e.passed(guard.Twin))
	}
	if !step.Once || len(targets) == 0 {
		e.pass(index, hostset.Minus(standing, targets))
		return targets, true
	}

	status := e.editStep(index)
	if status.OnceOn == nil {
		// A host that has failed is in the wave only during cleanup, and is the last choice.
		if healthy := hostset.Minus(targets, e.Status.Failed); len(healthy) > 0 {
			targets = healthy
		}
		status.OnceOn = new(targets[0])
		e.putStep(status)
	}
	host := *status.OnceOn
	if !hostset.Has(targets, host) {
		e.stop(fmt.Sprintf("step %s runs once and may have run on %s, which is not in this wave; resume when that host is Up", step.Id, e.Spec.Hosts[host]))
		return nil, false
	}
	return hostset.Range(host, host+1), true
}

// open commits a new word, or completes the step if it has no host.
func (e editor) open(index, attempt uint32, hosts hostset.Set) {
	if len(hosts) == 0 {
		e.complete(index)
		return
	}
	e.Status.LastWord++
	word := &statepb.OpenWord{Number: e.Status.LastWord, Step: index, Attempt: attempt, Hosts: hosts}
	step := e.Step(index)
	if timeout := step.Timeout.AsDuration(); timeout > 0 && (step.GetApprove() != nil || Disconnects(step)) {
		word.Deadline = int64(e.tx.Now + timeout)
	}
	e.Status.Words = append(e.Status.Words, word)
	e.emit("step", fmt.Sprintf("%s, attempt %d, on %s", step.Id, attempt, countHosts(hostset.Len(hosts))))
}

func (e editor) drop(word *statepb.OpenWord) {
	e.Status.Words = slices.DeleteFunc(e.Status.Words, func(open *statepb.OpenWord) bool { return open == word })
}

// abandon drops what has not begun, or only waits: ready steps, retries, approvals and drains.
func (e editor) abandon() {
	for index, _, ok := e.ready.First(); ok; index, _, ok = e.ready.First() {
		e.setReady(index, false)
	}
	for _, word := range slices.Clone(e.Status.Words) {
		if step := e.Step(word.Step); word.Number == 0 || step.GetApprove() != nil || step.GetDrain() != nil {
			e.drop(word)
			for _, outcome := range word.Previous {
				e.fail(outcome)
			}
		}
	}
}

func (e editor) barrier(barrier *statepb.Barrier) error {
	for _, word := range e.Status.Words {
		if word.Number == barrier.Word {
			e.close(word, barrier.Outcomes)
			return nil
		}
	}
	return api.Errorf(api.Error_stale, "word %d of run %s is not open", barrier.Word, barrier.Run)
}

// close records the results of a word, and retries or completes its step.
func (e editor) close(word *statepb.OpenWord, outcomes []*statepb.HostOutcome) {
	e.drop(word)
	step, succeeded := e.Step(word.Step), word.Hosts
	retry := &statepb.OpenWord{Step: word.Step, Attempt: word.Attempt + 1}
	mayHaveRun := false
	for _, outcome := range outcomes {
		outcome.Step = new(word.Step)
		succeeded = hostset.Minus(succeeded, outcome.Hosts)
		mayHaveRun = mayHaveRun || outcome.Result == api.RunHost_unknown || outcome.Result == api.RunHost_unreachable
		switch {
		case outcome.Result == api.RunHost_not_started:
		case retries(step, word.Attempt, outcome.Result):
			retry.Hosts, retry.Previous = hostset.Union(retry.Hosts, outcome.Hosts), append(retry.Previous, outcome)
		default:
			e.fail(outcome)
		}
	}
	if step.Once && len(outcomes) == 0 {
		succeeded = e.everyone
	} else if step.Once && !mayHaveRun && len(retry.Hosts) == 0 {
		status := e.editStep(word.Step)
		status.OnceOn = nil
		e.putStep(status)
	}
	e.pass(word.Step, succeeded)
	e.emit("barrier", fmt.Sprintf("%s succeeded on %d of %s", step.Id,
		hostset.Len(hostset.Intersect(succeeded, word.Hosts)), countHosts(hostset.Len(word.Hosts))))

	if len(retry.Hosts) == 0 {
		e.complete(word.Step)
		return
	}
	if delay := step.RetryDelay.AsDuration(); delay > 0 {
		retry.Deadline = int64(e.tx.Now + delay)
	}
	e.Status.Words = append(e.Status.Words, retry)
}

// retries reports whether a result earns another attempt. An unreachable host's attempt may still
// be alive, so it earns none. An idempotent step survives one lost result even without `retry`.
func retries(step *api.Step, attempt uint32, result api.RunHost_Result) bool {
	if result == api.RunHost_unknown {
		return step.Idempotent && attempt <= max(step.Attempts, 1)
	}
	return result == api.RunHost_failed && attempt < step.Attempts
}

func (e editor) pass(index uint32, hosts hostset.Set) {
	status := e.editStep(index)
	if e.isWork(index) {
		e.Status.WorkDone += uint64(hostset.Len(hostset.Minus(hosts, status.Passed)))
	}
	status.Passed = hostset.Union(status.Passed, hosts)
	e.putStep(status)
}

// complete counts a step as met for all that need it. Hosts that failed it no longer stand.
func (e editor) complete(index uint32) {
	for _, dependent := range e.nodes[index].dependents {
		if e.Status.Preparing && dependent >= e.plan.Preparation && !e.IsCleanup(dependent) {
			continue
		}
		status := e.editStep(dependent)
		if status.Wave != e.Status.Wave {
			status.Wave, status.Met = e.Status.Wave, 0
		}
		status.Met++
		status.Ready = int(status.Met) == len(e.Step(dependent).Needs)
		e.putStep(status)
	}
}

// fail records a final failure, and stops the run if that spends its budget. A `once` step stands
// in for every host, so no budget covers it.
func (e editor) fail(outcome *statepb.HostOutcome) {
	e.record(outcome)
	e.Status.Failed = hostset.Union(e.Status.Failed, outcome.Hosts)
	reason := e.explain(outcome)
	e.emit("host_failed", reason)

	var step *api.Step
	if outcome.Step != nil {
		step = e.Step(*outcome.Step)
	}
	if step.GetAlert() != nil && !e.Cancelling() {
		for _, host := range e.Names(outcome.Hosts) {
			e.failures = append(e.failures, Failure{Run: e.Spec.Id, Workflow: e.plan.Name, Step: step, Host: host, Error: outcome.Error})
		}
	}
	failed, budget := hostset.Len(e.Status.Failed), int(e.Spec.MaxFailures)
	switch {
	case step.GetOnce() || failed > budget && budget == 0:
		e.stop(reason)
	case failed > budget:
		e.stop(fmt.Sprintf("%s failed, and max_failures is %d; the last: %s", countHosts(failed), budget, reason))
	}
}

func (e editor) record(outcome *statepb.HostOutcome) { e.outcomes.Set(e.outcomes.Len(), outcome) }

// stop ends the run after the words that are open, and cleanup.
func (e editor) stop(reason string) {
	if e.Status.StoppedBy == "" {
		e.Status.StoppedBy, e.Status.Paused = reason, false
	}
}

// explain puts a failure in one line.
func (r *Run) explain(outcome *statepb.HostOutcome) string {
	hosts := list(r.Names(outcome.Hosts))
	switch {
	case outcome.Step == nil:
		return fmt.Sprintf("%s %s: %s", hosts, outcome.Result, outcome.Error)
	case outcome.Result == api.RunHost_failed:
		return fmt.Sprintf("step %s failed on %s: %s", r.Step(*outcome.Step).Id, hosts, outcome.Error)
	default:
		return fmt.Sprintf("%s %s at step %s: %s", hosts, outcome.Result, r.Step(*outcome.Step).Id, outcome.Error)
	}
}

// expire acts on every timer of the run that is due.
func (e editor) expire() {
	due := func(deadline *int64) bool {
		if *deadline == 0 || *deadline > int64(e.tx.Now) {
			return false
		}
		*deadline = 0
		return true
	}
	if soaked, recheck := due(&e.Status.SoakUntil), due(&e.Status.Recheck); soaked || recheck {
		e.reschedule = true
	}
	for _, word := range slices.Clone(e.Status.Words) {
		step := e.Step(word.Step)
		switch {
		case !due(&word.Deadline) || word.Number == 0:
		case step.GetApprove() != nil:
			e.close(word, []*statepb.HostOutcome{{
				Hosts: word.Hosts, Result: api.RunHost_failed, ExitCode: -1,
				Error: fmt.Sprintf("nobody approved within %v", step.Timeout.AsDuration()),
			}})
		default:
			e.emit("overdue", step.Id)
		}
	}
}
