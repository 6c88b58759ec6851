package lockstep

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
)

// tally collects the results of one word.
type tally struct {
	word           *statepb.OpenWord
	seen           map[uint32]run.Sighting
	hosts, results int
	committed      bool
}

func newTally(word *statepb.OpenWord) *tally {
	hosts := hostset.Len(word.Hosts)
	return &tally{word: word, hosts: hosts, seen: make(map[uint32]run.Sighting, hosts)}
}

func (t *tally) owes(host uint32) bool {
	seen, ok := t.seen[host]
	return seen.Result == api.RunHost_running || !ok && hostset.Has(t.word.Hosts, host)
}

// note keeps the first result of each target, and until then its latest word.
func (t *tally) note(host uint32, sighting run.Sighting) {
	if !t.owes(host) {
		return
	}
	t.seen[host] = sighting
	if sighting.Result != api.RunHost_running {
		t.results++
	}
}

// outcomes groups the hosts that did not succeed, so that a barrier is small however many there are.
func (t *tally) outcomes() (outcomes []*statepb.HostOutcome) {
	groups := map[run.Sighting]*statepb.HostOutcome{}
	for host := range hostset.All(t.word.Hosts) {
		seen := t.seen[host]
		if seen.Result == api.RunHost_succeeded {
			continue
		}
		seen.Progress = 0
		if groups[seen] == nil && len(groups) >= limits.ErrorsPerBarrier {
			seen.Error = "the reason was not kept, as there were too many; see `muster run logs`"
		}
		if groups[seen] == nil {
			groups[seen] = &statepb.HostOutcome{Result: seen.Result, ExitCode: seen.ExitCode, Error: seen.Error}
			outcomes = append(outcomes, groups[seen])
		}
		groups[seen].Hosts = hostset.Append(groups[seen].Hosts, host)
	}
	return outcomes
}

// sightingOf reads an agent's report. A state that this release does not know is never a success.
func sightingOf(report *nodepb.WordReport) run.Sighting {
	s := run.Sighting{Progress: min(report.Progress, 99), Error: oneLine(report.Error)}
	switch report.State {
	case nodepb.WordReport_waiting, nodepb.WordReport_running:
		s.Result = api.RunHost_running
	case nodepb.WordReport_succeeded:
		s = run.Sighting{Result: api.RunHost_succeeded, Progress: 100}
	case nodepb.WordReport_not_started:
		s = run.Sighting{Result: api.RunHost_not_started}
	case nodepb.WordReport_failed:
		s.Result, s.ExitCode = api.RunHost_failed, max(-1, min(report.ExitCode, 255))
		s.Error = cmp.Or(s.Error, fmt.Sprintf("exit code %d", s.ExitCode))
	case nodepb.WordReport_cancelled:
		s.Result, s.ExitCode, s.Error = api.RunHost_failed, -1, "killed, because the run was cancelled"
	default:
		s.Result, s.ExitCode, s.Error = api.RunHost_unknown, -1, cmp.Or(s.Error, "its result was lost")
	}
	return s
}

// oneLine makes text from a host fit for the log and for a terminal.
func oneLine(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), limits.StepErrorBytes)], "")
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
