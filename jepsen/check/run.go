package check

import (
	"maps"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/history"
)

// The operations of the run workload. Their key is the name of the workflow, which is used once.
const (
	RunUpload = "upload"
	// RunStart has a Plan, RunResult a Result, and RunTrace an Event.
	RunStart  = "start"
	RunResult = "result"
	RunTrace  = "trace"
	RunCancel = "cancel"
	RunResume = "resume"
)

// What an Event says.
const (
	Began     = "began"
	Succeeded = "succeeded"
	Failed    = "failed"
)

// Finally is the id of each workflow's one step of cleanup.
const Finally = "finally"

// Plan is what the author of a workflow asked for.
type Plan struct {
	Waves [][]string `json:"waves"`
	// Needs has every step but Finally, with the steps that come before it.
	Needs map[string][]string `json:"needs"`
	Once  []string            `json:"once,omitempty"`
	// Pushed is the step that fails if a pushed file is not whole.
	Pushed string `json:"pushed,omitempty"`
	// Tolerant is set if the run goes on without the hosts that fail.
	Tolerant bool `json:"tolerant,omitempty"`
}

// Hosts returns the targets.
func (p Plan) Hosts() []string { return slices.Concat(p.Waves...) }

// Event is a line that a step wrote.
type Event struct {
	Offset int    `json:"offset"`
	Host   string `json:"host"`
	Step   string `json:"step"`
	What   string `json:"what"`
}

// Result is what Muster said of a run that was over.
type Result struct {
	ID    string                `json:"id"`
	State string                `json:"state"`
	Hosts map[string]HostResult `json:"hosts"`
	// Offset is the length of the trace just after that.
	Offset int `json:"offset"`
}

// HostResult is what it said of one host.
type HostResult struct {
	Result       string `json:"result"`
	Step         string `json:"step,omitempty"`
	Error        string `json:"error,omitempty"`
	CleanupError string `json:"cleanup_error,omitempty"`
}

func (h HostResult) is(result api.RunHost_Result) bool { return h.Result == result.String() }

// ResultOf takes what the checks need from a run.
func ResultOf(run *api.Run, offset int) Result {
	result := Result{ID: run.Id, State: run.State.String(), Hosts: map[string]HostResult{}, Offset: offset}
	for _, h := range run.Hosts {
		result.Hosts[h.Name] = HostResult{h.Result.String(), h.Step, h.Error, h.CleanupError}
	}
	return result
}

// story is all that a history says of one workflow.
type story struct {
	Plan
	name    string
	start   history.Op
	events  []Event
	results []Result
	// cancelled and resumed are set if that may have happened.
	cancelled, resumed bool
}

// Run judges the run workload, by what the steps themselves wrote.
func Run(h history.History) []Finding {
	stories := storiesOf(h)
	each := func(check, examined string, judge func(*story, *Violations) int) Finding {
		var violations Violations
		count := 0
		for _, s := range stories {
			count += judge(s, &violations)
		}
		return violations.Finding(check, "%d "+examined, count)
	}
	steps := Quota{10, []string{RunTrace}}.Judge(h)
	steps.Check = "enough steps"
	return []Finding{
		steps,
		each("no step runs twice", "steps", (*story).runsOnce),
		each("no barrier is crossed early", "waits", (*story).keepsOrder),
		each("success means finished", "successes", (*story).earnsSuccess),
		each("every failure has a cause", "failures", (*story).explainsFailure),
		each("finally runs", "hosts", (*story).cleansUp),
		each("pushed files are whole", "files", (*story).deliversWhole),
		hostsAreExclusive(stories),
		Refusals(h, func(op history.Op) bool {
			return op.Kind == HostMove || (op.Kind == RunCancel && Codes(api.Error_conflict)(op))
		}),
	}
}

func storiesOf(h history.History) (stories []*story) {
	byName := map[string]*story{}
	for _, op := range h {
		s, possible := byName[op.Key], op.Outcome == history.OK || op.Outcome == history.Unknown
		switch {
		case op.Kind == RunStart:
			byName[op.Key] = &story{Plan: history.Value[Plan](op), name: op.Key, start: op}
			stories = append(stories, byName[op.Key])
		case s == nil || !possible:
		case op.Kind == RunTrace:
			s.events = append(s.events, history.Value[Event](op))
		case op.Kind == RunResult && op.Outcome == history.OK:
			s.results = append(s.results, history.Value[Result](op))
		case op.Kind == RunCancel:
			s.cancelled = true
		case op.Kind == RunResume:
			s.resumed = true
		}
	}
	return stories
}

// wrote reports whether a step had written a word on a host before an offset. Any host stands in
// for the others in a step that runs once.
func (s *story) wrote(what, host, step string, before int) bool {
	return slices.ContainsFunc(s.events, func(e Event) bool {
		return e.Offset < before && e.What == what && e.Step == step && (e.Host == host || slices.Contains(s.Once, step))
	})
}

func (s *story) steps() []string { return slices.Sorted(maps.Keys(s.Needs)) }

// runsOnce allows a step to begin again only after it has failed, and cleanup also after a resume.
func (s *story) runsOnce(v *Violations) (examined int) {
	if len(s.events) > 0 && s.start.Outcome != history.OK && s.start.Outcome != history.Unknown {
		v.Add("%s ran, though its client was told that it had not started", s.name)
	}
	for _, result := range s.results {
		if result.ID != s.results[0].ID {
			v.Add("%s became two runs, %s and %s", s.name, s.results[0].ID, result.ID)
		}
	}
	type place struct{ host, step string }
	unfailed := map[place]int{}
	for _, e := range s.events {
		at, allowed := place{e.Host, e.Step}, 1
		if slices.Contains(s.Once, e.Step) {
			at.host = ""
		} else if e.Step == Finally && s.resumed {
			allowed = 2
		}
		switch e.What {
		case Failed:
			unfailed[at]--
		case Began:
			examined++
			if unfailed[at]++; unfailed[at] > allowed {
				v.Add("%s: %s began again on %s", s.name, e.Step, e.Host)
			}
		}
	}
	return examined
}

// keepsOrder wants a step to wait for its needs on every host of its wave, and for all of the waves before.
func (s *story) keepsOrder(v *Violations) (examined int) {
	for _, e := range s.events {
		if e.What != Began {
			continue
		}
		await := func(hosts, steps []string) {
			for _, host := range hosts {
				for _, step := range steps {
					if examined++; !s.wrote(Succeeded, host, step, e.Offset) {
						v.Add("%s: %s began on %s before %s had succeeded on %s", s.name, e.Step, e.Host, step, host)
					}
				}
			}
		}
		wave := slices.IndexFunc(s.Waves, func(hosts []string) bool { return slices.Contains(hosts, e.Host) })
		if wave < 0 {
			v.Add("%s: %s ran on %s, which is no target", s.name, e.Step, e.Host)
			continue
		}
		await(slices.Concat(s.Waves[:wave]...), append(s.steps(), Finally))
		await(s.companions(e, s.Waves[wave]), s.Needs[e.Step])
	}
	return examined
}

// companions returns the hosts that an event had to wait for. In a tolerant run those that failed
// drop out, and catch up only after a resume.
func (s *story) companions(e Event, wave []string) []string {
	return slices.DeleteFunc(slices.Clone(wave), func(host string) bool {
		return s.Tolerant && host != e.Host && (len(s.results) == 0 || !s.results[0].Hosts[host].is(api.RunHost_succeeded))
	})
}

func (s *story) earnsSuccess(v *Violations) (examined int) {
	for _, result := range s.results {
		for _, host := range s.Hosts() {
			switch outcome, listed := result.Hosts[host]; {
			case !listed || outcome.is(api.RunHost_running):
				v.Add("%s is over without a result for %s", s.name, host)
			case outcome.is(api.RunHost_succeeded):
				examined++
				for _, step := range append(s.steps(), Finally) {
					if !s.wrote(Succeeded, host, step, result.Offset) {
						v.Add("%s succeeded on %s, where %s had not", s.name, host, step)
					}
				}
			case result.State == api.Run_succeeded.String():
				v.Add("%s succeeded, though %s is %s", s.name, host, outcome.Result)
			}
		}
	}
	return examined
}

// explainsFailure holds that a fault may leave a host unreachable or unknown, but fails no step.
func (s *story) explainsFailure(v *Violations) (examined int) {
	for _, result := range s.results {
		for host, outcome := range result.Hosts {
			if outcome.is(api.RunHost_failed) && !s.cancelled {
				if examined++; !slices.ContainsFunc(s.events, func(e Event) bool { return e.Host == host && e.What == Failed }) {
					v.Add("%s: %s failed on %s: %s", s.name, outcome.Step, host, outcome.Error)
				}
			}
		}
	}
	return examined
}

// cleansUp wants cleanup on each host that began a step, unless the result says why not.
func (s *story) cleansUp(v *Violations) (examined int) {
	for _, result := range s.results {
		for host, outcome := range result.Hosts {
			began := slices.ContainsFunc(s.events, func(e Event) bool { return e.Host == host && e.Offset < result.Offset })
			if began && outcome.CleanupError == "" && outcome.Step != Finally && !outcome.is(api.RunHost_unreachable) {
				if examined++; !s.wrote(Succeeded, host, Finally, result.Offset) {
					v.Add("%s ended as %s on %s without its cleanup", s.name, outcome.Result, host)
				}
			}
		}
	}
	return examined
}

// deliversWhole passes over cancelled runs, in which the tools that check a file may be killed first.
func (s *story) deliversWhole(v *Violations) (examined int) {
	for _, e := range s.events {
		if e.Step == s.Pushed && e.What != Began && !s.cancelled {
			if examined++; e.What == Failed {
				v.Add("%s: the file on %s was not the one pushed", s.name, e.Host)
			}
		}
	}
	return examined
}

// hostsAreExclusive finds a run that wrote on a host between two lines of another. A resumed run
// holds its hosts twice, so its cleanup ends a turn.
func hostsAreExclusive(stories []*story) Finding {
	type line struct {
		Event
		*story
	}
	var lines []line
	for _, s := range stories {
		for _, e := range s.events {
			lines = append(lines, line{e, s})
		}
	}
	slices.SortFunc(lines, func(a, b line) int { return a.Offset - b.Offset })
	type turn struct {
		host string
		*story
	}
	var violations Violations
	last, displaced, turns := map[string]line{}, map[turn]*story{}, 0
	for _, l := range lines {
		previous := last[l.Host]
		if last[l.Host] = l; previous.story == l.story {
			continue
		}
		turns++
		if by := displaced[turn{l.Host, l.story}]; by != nil {
			violations.Add("%s ran on %s in the middle of %s", by.name, l.Host, l.name)
		}
		if previous.story != nil && (!previous.resumed || previous.Step != Finally) {
			displaced[turn{l.Host, previous.story}] = l.story
		}
	}
	return violations.Finding("one run at a time on a host", "%d turns", turns)
}
