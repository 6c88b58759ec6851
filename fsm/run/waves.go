package run

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
)

// World is what runs need of the rest of the state.
type World struct {
	Locks *lock.State
	Fleet Fleet
}

// Fleet is the inventory, less removed hosts.
type Fleet interface {
	Host(name string) (Host, bool)
	// Hosts ranges in name order.
	Hosts() iter.Seq[Host]
	Label(host, key string) string
}

// Host is one host of the Fleet.
type Host struct {
	Name, Status string
	Up           bool
	// LeftUp is the cluster time since which it has not been Up.
	LeftUp time.Duration
}

// LockOn returns the claim of the run that holds a host, or nil.
func LockOn(locks *lock.State, host string) *statepb.Claim {
	return locks.Holder(lock.ID{Space: statepb.Claim_host, Name: host})
}

// holderOf names the run that holds a host; it is empty if none does.
func (w World) holderOf(host string) string { return LockOn(w.Locks, host).GetValue() }

// schedule offers hosts to the runs that wait, in the order of their rank. The hosts that one of
// them waits for are not offered to those behind it, so a wide run is not starved by narrow ones.
func (t *turn) schedule() {
	for t.reschedule {
		t.reschedule = false
		wanted := map[string]string{}
		for _, r := range slices.Collect(t.active.Values()) {
			if status := r.Status; status.Phase == statepb.RunStatus_queued && !status.Paused && status.SoakUntil == 0 {
				e := t.edit(r)
				e.beginWave(wanted)
				e.commit()
			}
			if t.reschedule {
				break // the wave had nothing to do; its run keeps its place
			}
		}
	}
}

// beginWave takes all the hosts of the next wave, or none. wanted gives, for a host, the run ahead
// that waits for it.
func (e editor) beginWave(wanted map[string]string) {
	status := e.Status
	waiting, size := status.Todo, waveSize(e.Spec, status.Taken)
	if status.Preparing = len(status.Unprepared) > 0; status.Preparing {
		waiting, size = status.Unprepared, len(e.Spec.Hosts)
	}
	candidates, reconnecting := e.candidates(waiting, size)
	if reconnecting != "" {
		e.block(reconnecting+" to reconnect", true)
		return
	}
	if len(candidates) == 0 || e.stopping() {
		e.reschedule = true
		return
	}
	wave, obstacle := newGate(e.World, e.voters, e.Spec, candidates, status.Preparing).admit(candidates)
	if len(wave) == 0 {
		e.block(obstacle, true)
		return
	}
	if !e.Spec.Options.GetReadOnly() && !e.lock(e.Names(wave), wanted) {
		return
	}
	status.Wave++
	if !status.Preparing {
		status.Taken += uint32(hostset.Len(wave))
	}
	e.dequeue(wave)
	status.InWave, status.BlockedBy, status.Recheck = wave, "", 0
	e.emit("wave", fmt.Sprintf("%d on %s", status.Wave, list(e.Names(wave))))
	e.enter(statepb.RunStatus_steps, 0, e.firstCleanup)
}

func (e editor) dequeue(hosts hostset.Set) {
	e.Status.Todo, e.Status.Unprepared = hostset.Minus(e.Status.Todo, hosts), hostset.Minus(e.Status.Unprepared, hosts)
}

// waveSize returns how many hosts the rollout allows in the wave after those taken so far.
func waveSize(spec *statepb.RunSpec, taken uint32) int {
	if next, _ := slices.BinarySearch(spec.WaveEnds, taken+1); next < len(spec.WaveEnds) {
		return int(spec.WaveEnds[next] - taken)
	}
	return len(spec.Hosts)
}

// candidates returns the first size of the hosts that wait. It gives up on
// those that have been away too long, so the next in line stands in for an absent canary. With
// skip_unreachable it returns instead the name of a host that has only just gone.
func (e editor) candidates(waiting hostset.Set, size int) (hosts hostset.Set, reconnecting string) {
	options := e.Spec.Options
	patience := UnreachableAfter(options)
	if options.GetSkipUnreachable() || int(e.Spec.MaxFailures) >= len(e.Spec.Hosts) {
		patience = min(patience, limits.ReconnectGrace)
	}
	var absent []*statepb.HostOutcome
	for index := range hostset.All(waiting) {
		if size == 0 {
			break
		}
		host, known := e.Fleet.Host(e.Spec.Hosts[index])
		switch {
		case !known || !host.Up && e.tx.Now-host.LeftUp >= patience:
			why := "it was " + cmp.Or(host.Status, "Removed") + " when its wave began"
			at := slices.IndexFunc(absent, func(outcome *statepb.HostOutcome) bool { return outcome.Error == why })
			if at < 0 {
				at, absent = len(absent), append(absent, &statepb.HostOutcome{Error: why})
			}
			absent[at].Hosts = hostset.Append(absent[at].Hosts, index)
		case !host.Up && options.GetSkipUnreachable():
			return nil, host.Name
		default:
			hosts = hostset.Append(hosts, index)
			size--
		}
	}
	for _, outcome := range absent {
		e.dequeue(outcome.Hosts)
		if options.GetSkipUnreachable() {
			outcome.Result = api.RunHost_skipped
			e.record(outcome)
		} else {
			outcome.Result, outcome.ExitCode = api.RunHost_unreachable, -1
			e.fail(outcome)
		}
	}
	return hosts, ""
}

// UnreachableAfter returns how long a run lets a host leave its orders unanswered.
func UnreachableAfter(options *api.RunOptions) time.Duration {
	return cmp.Or(options.GetUnreachableAfter().AsDuration(), limits.DefaultUnreachableAfter)
}

// lock takes every host, or adds them all to wanted.
func (e editor) lock(hosts []string, wanted map[string]string) bool {
	for _, host := range hosts {
		holder, ahead := e.holderOf(host), wanted[host]
		if holder == "" && ahead == "" {
			continue
		}
		if holder != "" {
			e.block(fmt.Sprintf("run %s, which holds %s", holder, host), false)
		} else {
			e.block(fmt.Sprintf("run %s, which is ahead of it for %s", ahead, host), true)
		}
		for _, host := range hosts {
			wanted[host] = cmp.Or(wanted[host], e.Spec.Id)
		}
		return false
	}
	session := e.Locks.Open(e.tx, "run "+e.Spec.Id, 0).Id
	for _, host := range hosts {
		claim := &statepb.Claim{Session: session, Space: statepb.Claim_host, Name: host, Value: e.Spec.Id}
		if _, err := e.Locks.Acquire(e.tx, claim, 0); err != nil {
			e.Locks.Close(e.tx, session)
			e.block("room for its locks: "+err.Error(), true)
			return false
		}
	}
	e.Status.Session = session
	return true
}

// block records what the run waits for. recheck is for an obstacle that may go without any run's doing.
func (e editor) block(obstacle string, recheck bool) {
	if e.Status.BlockedBy != obstacle {
		e.Status.BlockedBy = obstacle
		e.emit("waiting", "for "+obstacle)
	}
	e.Status.Recheck = 0
	if recheck {
		e.Status.Recheck = int64(e.tx.Now + limits.BlockedRecheck)
	}
}

// endWave gives each host of the wave its result, and releases them all.
func (e editor) endWave(cleanedUp bool) {
	status := e.Status
	finished := hostset.Minus(status.InWave, status.Failed)
	skip := func(hosts hostset.Set, step *uint32, why string) {
		if len(hosts) > 0 {
			finished = hostset.Minus(finished, hosts)
			e.record(&statepb.HostOutcome{Hosts: hosts, Result: api.RunHost_skipped, Step: step, Error: why})
		}
	}
	if e.stopping() {
		for index := range e.firstCleanup {
			if step := e.Step(index); step.GetJoin() == nil {
				skip(hostset.Minus(e.narrow(step, finished), e.passed(index)), new(index), "the run stopped before this step")
			}
		}
	}
	if !cleanedUp {
		skip(finished, nil, "the run was cancelled by force, without its cleanup")
	}
	e.Locks.Close(e.tx, status.Session)
	status.Phase, status.Session, status.InWave = statepb.RunStatus_queued, 0, nil
	e.reschedule = true
	if status.Preparing && !e.stopping() {
		status.Todo = hostset.Union(status.Todo, finished)
		return
	}
	status.Succeeded = hostset.Union(status.Succeeded, finished)
	if soak := e.plan.Rollout.GetSoak().AsDuration(); soak > 0 && len(status.Todo) > 0 && !e.stopping() {
		status.SoakUntil = int64(e.tx.Now + soak)
		e.emit("soaking", "for "+soak.String())
	}
}

// finish ends the run. A soak in progress goes on, so that no resumption shortens it.
func (e editor) finish() {
	status := e.Status
	status.Phase, status.Order, status.Paused = statepb.RunStatus_over, e.nextOrder(), false
	status.BlockedBy, status.Recheck = "", 0
	status.Ended, status.WallEnded = int64(e.tx.Now), e.tx.Wall.UnixNano()
	e.emit(e.state().String(), e.reason())
	e.reschedule = true
}

// Preview returns the waves of a run that starts now, if no host's status changes meanwhile.
func Preview(world World, voters *statepb.Voters, spec *statepb.RunSpec) *api.RunPreview {
	r := newRun(spec)
	preview := &api.RunPreview{Plan: spec.Plan, Hosts: spec.Hosts, MaxFailures: spec.MaxFailures}
	for _, node := range r.nodes {
		if node.step.GetJoin() == nil && len(r.narrow(node.step, r.everyone)) == 0 {
			preview.IdleSteps = append(preview.IdleSteps, node.step.Id)
		}
	}
	var todo hostset.Set
	for index, name := range spec.Hosts {
		host, _ := world.Fleet.Host(name)
		if !host.Up {
			preview.NotUp = append(preview.NotUp, name)
		}
		if host.Up || !spec.Options.GetSkipUnreachable() {
			todo = hostset.Append(todo, uint32(index))
		}
	}
	foresee := func(todo hostset.Set, preparing bool) {
		gate := newGate(world, voters, spec, todo, preparing)
		for taken := 0; len(todo) > 0 && preview.Blocked == ""; {
			wave := todo
			if !preparing {
				wave = hostset.First(todo, waveSize(spec, uint32(taken)))
			}
			if wave, preview.Blocked = gate.admit(wave); len(wave) > 0 {
				preview.Waves = append(preview.Waves, &api.RunPreview_Wave{Hosts: r.Names(wave), Preparation: preparing})
			}
			todo, taken = hostset.Minus(todo, wave), taken+hostset.Len(wave)
		}
	}
	if spec.Plan.Preparation > 0 {
		foresee(todo, true)
	}
	foresee(todo, false)
	return preview
}
