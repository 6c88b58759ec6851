package alerts

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/alert"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/notify"
)

// Firing returns every alert that the state calls for, silenced or not.
//
// No mute silences the alert of a step: it is how a run that has muted its hosts calls for help.
func Firing(state *fsm.State, now time.Time) (alerts []*api.Alert) {
	mutes := inForce(state, now)
	for h := range state.Hosts.All() {
		if h.Status == api.Host_Alert || h.Status == api.Host_Down {
			alerts = append(alerts, hostAlert(state, h, mutes))
		}
	}
	for failure := range state.Alerts.Failures() {
		r, err := state.Runs.Get(failure.Run)
		if repaired := err == nil && r.Over() && r.Describe(run.Unobserved).State == api.Run_succeeded; !repaired && failure.WallExpires > now.UnixNano() {
			alerts = append(alerts, stepAlert(failure))
		}
	}
	return alerts
}

func hostAlert(state *fsm.State, h *statepb.Host, mutes []*statepb.Mute) *api.Alert {
	a := &api.Alert{
		Name: "MusterHostAlert", Severity: "warning", Host: h.Name, Started: timestamppb.New(time.Unix(0, h.WallSince)),
		Summary: fmt.Sprintf("Host %s is in Alert", h.Name),
	}
	if h.Status == api.Host_Down {
		a.Name, a.Severity, a.Summary = "MusterHostDown", "critical", fmt.Sprintf("Host %s is Down", h.Name)
	}
	if history := state.Hosts.History(h.Name); len(history) > 0 {
		a.Description = history[len(history)-1].Reason
	}
	for _, mute := range mutes {
		if _, muted := slices.BinarySearch(mute.Hosts, h.Name); muted {
			a.SilencedBy = "run " + mute.Run
		}
	}
	if h.Maintenance {
		a.SilencedBy = "maintenance"
	}
	return a
}

func stepAlert(f *statepb.StepFailure) *api.Alert {
	what := fmt.Sprintf("Step %s of %s failed on %s", f.Step, f.Workflow, alert.FailedHosts(f))
	return &api.Alert{
		Name: "MusterStepFailed", Severity: f.Severity, Run: f.Run, Workflow: f.Workflow, Step: f.Step,
		Started:     timestamppb.New(time.Unix(0, f.WallStarted)),
		Summary:     cmp.Or(f.Summary, what),
		Description: fmt.Sprintf("%s: %s. See `muster run show %s`.", what, f.Error, f.Run),
	}
}

// inForce returns the mutes that have not lapsed.
func inForce(state *fsm.State, now time.Time) []*statepb.Mute {
	return slices.DeleteFunc(slices.Collect(state.Alerts.Mutes()), func(m *statepb.Mute) bool { return m.WallExpires <= now.UnixNano() })
}

// silences returns what an Alertmanager should have for mutes, and the authors that stand for them.
func silences(state *fsm.State, receiver *api.Receiver, mutes []*statepb.Mute) (authors []string, wanted []notify.Silence) {
	for _, mute := range mutes {
		author := fmt.Sprintf("muster run %s step %s", mute.Run, mute.Step)
		if authors = append(authors, author); len(mute.Hosts) == 0 {
			continue
		}
		for _, label := range receiver.HostLabels {
			values := slices.Clone(mute.Hosts)
			for _, name := range mute.Hosts {
				if h, ok := state.Hosts.Get(name); ok {
					if alias := host.Labels(h)[label]; alias != "" {
						values = append(values, alias)
					}
				}
			}
			wanted = append(wanted, notify.Silence{
				Author: author, Comment: cmp.Or(mute.Comment, "Muted by "+author), Label: label, Values: values, Ends: time.Unix(0, mute.WallExpires),
			})
		}
	}
	return authors, wanted
}
