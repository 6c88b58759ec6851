package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/fault"
	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/mutant"
	"github.com/muster-fleet/muster/jepsen/report"
	"github.com/muster-fleet/muster/jepsen/workload"
)

// The mutants are only text to the compiler, so a change of the code under one must show here.
func TestEveryMutantStillApplies(t *testing.T) {
	for _, m := range mutant.All {
		_, _, _, err := trial{Workloads: m.Workload, Nemeses: m.Nemesis}.parts()
		if _, overlayErr := m.Overlay(t.TempDir()); err != nil || overlayErr != nil {
			t.Error(errors.Join(err, overlayErr))
		}
	}
}

func TestTheSeedFixesTheSchedule(t *testing.T) {
	plan := func(seed uint64) string {
		return fmt.Sprint(maps.Collect(fault.Schedule(fault.All, time.Minute, seed)))
	}
	if first, again, other := plan(1), plan(1), plan(2); first != again || first == other {
		t.Errorf("seeds 1, 1 and 2 gave\n%s\n%s\n%s", first, again, other)
	}
}

func TestNoWorkloadPassesOnAnEmptyHistory(t *testing.T) {
	for _, w := range workload.All {
		if finding := w.Quota.Judge(nil); finding.Verdict != check.Undecided {
			t.Errorf("%s: %+v", w.Name, finding)
		}
	}
}

func TestTheMatrixHasEachNemesisAloneAndMixed(t *testing.T) {
	trials, err := trial{Workloads: "lock", Nemeses: "pause,kill"}.expand("3,5", true)
	var got []string
	for _, one := range trials {
		got = append(got, fmt.Sprint(one.Servers, one.Nemeses))
	}
	if want := []string{"3kill", "3pause", "3pause,kill", "5kill", "5pause", "5pause,kill"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestAWrongNameListsTheRightOnes(t *testing.T) {
	for flag, choice := range map[string]string{"-workload": "lock", "-nemesis": "partition", "-servers": "5", "-mutant": "stale-read"} {
		if err := run(t.Context(), []string{flag, "4"}); !errors.As(err, &usageError{}) || !strings.Contains(err.Error(), choice) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestAKilledWorkersCallsAreUnknown(t *testing.T) {
	dir := t.TempDir()
	journal, err := history.Create(dir, "lock", "worker")
	if err != nil {
		t.Fatal(err)
	}
	defer journal.Close()
	journal.Begin("answered", "k", nil).End(nil, nil)
	journal.Begin("cut short", "k", nil).End(nil, nil)
	path := filepath.Join(dir, "worker")
	written, _ := os.ReadFile(path)
	if err := os.Truncate(path, int64(len(written)-5)); err != nil {
		t.Fatal(err)
	}
	h, err := history.Collect(dir)
	if err != nil || len(h) != 2 || h[0].Outcome != history.OK || h[1].Outcome != history.Unknown || h[1].Return != history.Never {
		t.Errorf("got %+v, %v", h, err)
	}
}

func TestTheReportShowsTheWorstVerdictAndKeepsTextAsText(t *testing.T) {
	t.Chdir(t.TempDir())
	result := &report.Run{End: time.Minute, Faults: []fault.Record{{Name: "kill leader", Start: time.Second, End: 2 * time.Second}}}
	result.History = history.History{{Workload: "lock", Kind: "read", Call: time.Second, Return: 3 * time.Second, Outcome: history.OK}}
	result.Add("lock", check.Finding{Check: "one", Verdict: check.Undecided, Detail: "<script>"}, check.Finding{Check: "two"})
	if err := result.Save(); err != nil {
		t.Fatal(err)
	}
	if loaded, err := report.Load("."); err != nil || loaded.Verdict() != check.Undecided {
		t.Errorf("got %v, %v", loaded, err)
	}
	page, _ := os.ReadFile(report.Page)
	for _, want := range []string{"<title>undecided", "&lt;script&gt;", "kill leader", `<rect class="ok"`, `<path class="dots kind0" d="M17 20h0"`} {
		if !strings.Contains(string(page), want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}
