package run

import (
	"fmt"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/table"
)

// Run is one run at one moment. A commit copies Status and the table rows that it changes, so its
// cost does not grow with the number of steps.
type Run struct {
	Spec   *statepb.RunSpec
	Status *statepb.RunStatus

	*graph
	steps    table.Table[uint32, *statepb.StepStatus]
	ready    table.Table[uint32, struct{}]          // the steps with StepStatus.Ready
	outcomes table.Table[int, *statepb.HostOutcome] // in the order in which they came
}

func newRun(spec *statepb.RunSpec) *Run {
	return &Run{
		Spec: spec, Status: &statepb.RunStatus{}, graph: newGraph(spec),
		steps:    table.New[uint32, *statepb.StepStatus](),
		ready:    table.New[uint32, struct{}](),
		outcomes: table.New[int, *statepb.HostOutcome](),
	}
}

// Over reports whether the run has ended. It may yet be resumed.
func (r *Run) Over() bool { return r.Status.Phase == statepb.RunStatus_over }

// Names returns the names of some of the run's hosts.
func (r *Run) Names(hosts hostset.Set) []string {
	names := make([]string, 0, hostset.Len(hosts))
	for host := range hostset.All(hosts) {
		names = append(names, r.Spec.Hosts[host])
	}
	return names
}

// Cancelling reports whether the open words are to be killed. Cleanup never is.
func (r *Run) Cancelling() bool {
	return r.Status.Cancelled && r.Status.Phase == statepb.RunStatus_steps
}

// stopping reports whether the run starts nothing more but cleanup.
func (r *Run) stopping() bool { return r.Status.Cancelled || r.Status.StoppedBy != "" }

// standing returns the hosts of the wave that take part in its present phase. A preparation is
// cleaned up only on the hosts that will have no other wave.
func (r *Run) standing() hostset.Set {
	switch status := r.Status; {
	case status.Phase != statepb.RunStatus_cleanup:
		return hostset.Minus(status.InWave, status.Failed)
	case status.Preparing && !r.stopping():
		return hostset.Intersect(status.InWave, status.Failed)
	default:
		return status.InWave
	}
}

func (r *Run) passed(step uint32) hostset.Set {
	status, _ := r.steps.Get(step)
	return status.GetPassed()
}

// editStep returns a copy of a step's status, for putStep. Sets are shared, as nothing changes them.
func (r *Run) editStep(step uint32) *statepb.StepStatus {
	old, ok := r.steps.Get(step)
	if !ok {
		return &statepb.StepStatus{Step: step}
	}
	return &statepb.StepStatus{Step: step, Passed: old.Passed, Wave: old.Wave, Met: old.Met, Ready: old.Ready, OnceOn: old.OnceOn}
}

func (r *Run) putStep(status *statepb.StepStatus) {
	r.steps.Set(status.Step, status)
	if status.Ready {
		r.ready.Set(status.Step, struct{}{})
	} else {
		r.ready.Delete(status.Step)
	}
}

// deadline returns the earliest of the run's timers, or zero.
func (r *Run) deadline() time.Duration {
	var earliest int64
	consider := func(deadline int64) {
		if deadline != 0 && (earliest == 0 || deadline < earliest) {
			earliest = deadline
		}
	}
	consider(r.Status.Recheck)
	consider(r.Status.SoakUntil)
	for _, word := range r.Status.Words {
		consider(word.Deadline)
	}
	return time.Duration(earliest)
}

// bytes is about what the run adds to a snapshot.
func (r *Run) bytes() int {
	total := r.specBytes + r.Status.SizeVT()
	for step := range r.steps.Values() {
		total += step.SizeVT()
	}
	for outcome := range r.outcomes.Values() {
		total += outcome.SizeVT()
	}
	return total
}

// list names some hosts in a message.
func list(names []string) string {
	if more := len(names) - limits.NamedHosts; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limits.NamedHosts], ", "), more)
	}
	return strings.Join(names, ", ")
}

func countHosts(n int) string {
	if n == 1 {
		return "1 host"
	}
	return fmt.Sprintf("%d hosts", n)
}
