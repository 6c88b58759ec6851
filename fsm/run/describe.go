package run

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
)

// Sighting is what the controller has heard of one open word on one host. It is not in the log.
type Sighting struct {
	// Result is running until there is one.
	Result       api.RunHost_Result
	Progress     uint32
	ExitCode     int32
	Error        string
	Unresponsive bool
}

// Observer gives the latest Sighting of a word on a host.
type Observer func(word uint64, host uint32) Sighting

// Unobserved is the Observer of a server that hears no reports.
func Unobserved(uint64, uint32) Sighting { return Sighting{Result: api.RunHost_running} }

// Describe returns the run as users see it, without its hosts.
func (r *Run) Describe(observe Observer) *api.Run {
	spec, status := r.Spec, r.Status
	view := &api.Run{
		Id: spec.Id, Name: r.plan.Name, State: r.state(), Reason: r.reason(), Selector: spec.Selector, Options: spec.Options,
		Template: r.plan.Template, TemplateVersion: r.plan.TemplateVersion, Actor: spec.Actor,
		Started: timestamppb.New(time.Unix(0, spec.WallStarted)), Wave: status.Wave, Counts: r.counts(observe),
	}
	if r.Over() {
		view.Ended = timestamppb.New(time.Unix(0, status.WallEnded))
	}
	hundredths := 100 * status.WorkDone
	for _, word := range status.Words {
		barrier, progress := r.describeWord(word, observe)
		view.Barriers = append(view.Barriers, barrier)
		if r.isWork(word.Step) {
			hundredths += progress
		}
	}
	view.Progress = uint32(min(99, hundredths/uint64(max(1, r.work*len(spec.Hosts)))))
	if view.Counts.Succeeded == view.Counts.Total {
		view.Progress = 100
	}
	return view
}

// describeWord also returns the sum of its hosts' percentages.
func (r *Run) describeWord(word *statepb.OpenWord, observe Observer) (barrier *api.RunBarrier, progress uint64) {
	step := r.Step(word.Step)
	barrier = &api.RunBarrier{Step: step.Id, Attempt: word.Attempt, Hosts: uint32(hostset.Len(word.Hosts))}
	switch {
	case word.Number == 0:
		barrier.WaitsFor = "a retry, since " + r.explain(word.Previous[0])
	case step.GetApprove() != nil:
		barrier.WaitsFor = "approval"
	case step.GetDrain() != nil:
		barrier.WaitsFor = "live transactions to end in the pool " + step.GetDrain().Pool
	case step.GetUndrain() != nil:
		barrier.WaitsFor = "healthy workers in the pool " + step.GetUndrain().Pool
	case ByController(step):
		barrier.WaitsFor = "the alert receivers"
	default:
		for host := range hostset.All(word.Hosts) {
			sighting := observe(word.Number, host)
			progress += uint64(sighting.Progress)
			if sighting.Result != api.RunHost_running {
				barrier.Done++
				continue
			}
			if len(barrier.HeldBy) < limits.NamedHosts {
				barrier.HeldBy = append(barrier.HeldBy, r.Spec.Hosts[host])
			}
			if sighting.Unresponsive && len(barrier.Unresponsive) < limits.NamedHosts {
				barrier.Unresponsive = append(barrier.Unresponsive, r.Spec.Hosts[host])
			}
		}
	}
	return barrier, progress
}

// DescribeHosts accounts for every target.
func (r *Run) DescribeHosts(observe Observer) []*api.RunHost {
	hosts := make([]*api.RunHost, len(r.Spec.Hosts))
	for index, name := range r.Spec.Hosts {
		hosts[index] = &api.RunHost{Name: name}
	}
	for host := range hostset.All(r.Status.Succeeded) {
		hosts[host].Result, hosts[host].Progress = api.RunHost_succeeded, 100
	}
	for host := range hostset.All(r.Status.InWave) {
		hosts[host].Result = api.RunHost_running
	}
	for _, word := range r.Status.Words {
		for index := range hostset.All(word.Hosts) {
			// Of a host's several words, the first that is not done is shown.
			if host := hosts[index]; host.Step == "" || host.Progress == 100 {
				sighting := observe(word.Number, index)
				host.Step, host.Progress, host.Error = r.Step(word.Step).Id, sighting.Progress, sighting.Error
				host.Unresponsive = sighting.Unresponsive
			}
		}
	}
	for _, outcome := range r.knownOutcomes(observe) {
		for index := range hostset.All(outcome.Hosts) {
			r.describeOutcome(hosts[index], outcome)
		}
	}
	return hosts
}

// knownOutcomes returns the outcomes in the log, then the failures that no retry will follow
// and that only wait for their barrier.
func (r *Run) knownOutcomes(observe Observer) []*statepb.HostOutcome {
	outcomes := slices.Collect(r.outcomes.Values())
	for _, word := range r.Status.Words {
		for host := range hostset.All(word.Hosts) {
			switch seen := observe(word.Number, host); seen.Result {
			case api.RunHost_failed, api.RunHost_unknown, api.RunHost_unreachable:
				if !retries(r.Step(word.Step), word.Attempt, seen.Result) {
					outcomes = append(outcomes, &statepb.HostOutcome{
						Hosts: hostset.Range(host, host+1), Step: &word.Step, Result: seen.Result, ExitCode: seen.ExitCode, Error: seen.Error,
					})
				}
			}
		}
	}
	return outcomes
}

// describeOutcome shows a host's first outcome, and after it the first of its cleanup.
func (r *Run) describeOutcome(host *api.RunHost, outcome *statepb.HostOutcome) {
	step := ""
	if outcome.Step != nil {
		step = r.Step(*outcome.Step).Id
	}
	switch {
	case host.Result == api.RunHost_not_started || host.Result == api.RunHost_running:
		host.Result, host.Step, host.Progress, host.ExitCode, host.Error = outcome.Result, step, 0, outcome.ExitCode, outcome.Error
	case host.CleanupError == "" && r.IsCleanup(outcome.GetStep()):
		host.CleanupError = step + ": " + outcome.Error
	}
}

func (r *Run) counts(observe Observer) *api.RunCounts {
	counts := &api.RunCounts{Total: uint32(len(r.Spec.Hosts)), Succeeded: uint32(hostset.Len(r.Status.Succeeded))}
	byResult := map[api.RunHost_Result]*uint32{
		api.RunHost_failed: &counts.Failed, api.RunHost_unreachable: &counts.Unreachable,
		api.RunHost_unknown: &counts.Unknown, api.RunHost_skipped: &counts.Skipped,
	}
	var counted []bool
	for _, outcome := range r.knownOutcomes(observe) {
		if counted == nil {
			counted = make([]bool, counts.Total)
		}
		for host := range hostset.All(outcome.Hosts) {
			if !counted[host] {
				counted[host] = true
				*byResult[outcome.Result]++
			}
		}
	}
	counts.NotStarted = uint32(hostset.Len(r.Status.Todo))
	counts.Running = counts.Total - counts.NotStarted - counts.Succeeded - counts.Failed - counts.Unreachable - counts.Unknown - counts.Skipped
	return counts
}

func (r *Run) state() api.Run_State {
	status := r.Status
	succeeded := hostset.Len(status.Succeeded)
	switch {
	case !r.Over() && (status.Paused || len(status.Words) > 0 && len(r.approvals()) == len(status.Words)):
		return api.Run_paused
	case !r.Over() && status.Wave == 0:
		return api.Run_pending
	case !r.Over():
		return api.Run_running
	case succeeded == len(r.Spec.Hosts):
		return api.Run_succeeded
	case status.Cancelled:
		return api.Run_cancelled
	case r.stopping() || len(status.Failed) > 0 || succeeded == 0:
		return api.Run_failed
	default:
		return api.Run_succeeded
	}
}

func (r *Run) reason() string {
	status := r.Status
	failed, unfinished := hostset.Len(status.Failed), len(r.Spec.Hosts)-hostset.Len(status.Succeeded)
	approvals := r.approvals()
	switch {
	case unfinished == 0:
		return ""
	case r.stopping():
		return status.StoppedBy
	case r.Over() && failed > 0:
		return fmt.Sprintf("%d of %s did not succeed: %s", failed, countHosts(len(r.Spec.Hosts)), list(r.Names(status.Failed)))
	case r.Over():
		return "skipped, because not Up: " + list(r.Names(hostset.Minus(r.everyone, status.Succeeded)))
	case status.Paused:
		return "waiting for `muster run resume " + r.Spec.Id + "`"
	case len(approvals) > 0:
		reason := "waiting for `muster run approve " + r.Spec.Id + "`"
		if message := r.Step(approvals[0].Step).GetApprove().Message; message != "" {
			reason += ": " + message
		}
		return reason
	case status.SoakUntil != 0:
		return fmt.Sprintf("soaking for %v after wave %d", r.plan.Rollout.GetSoak().AsDuration(), status.Wave)
	case status.BlockedBy != "":
		return "waiting for " + status.BlockedBy
	}
	return ""
}
