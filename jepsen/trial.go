package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/fault"
	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/report"
	"github.com/muster-fleet/muster/jepsen/testbed"
	"github.com/muster-fleet/muster/jepsen/workload"
)

// overtime is how much longer the faults may go on while a workload has done too little.
const overtime = 2 * time.Minute

const progress = "progress after healing"

// trial is one run: some workloads and nemeses on one new cluster. It has a process of its own,
// and so can have a network of its own.
type trial struct {
	Workloads, Nemeses string
	Servers            int
	Duration           time.Duration
	Seed               uint64
	Mutant             string
	Binary             string
}

// flags returns the flags that repeat the trial.
func (t trial) flags() string {
	flags := fmt.Sprintf("-workload %s -nemesis %s -servers %d -duration %v -seed %d", t.Workloads, t.Nemeses, t.Servers, t.Duration, t.Seed)
	if t.Mutant != "" {
		flags += " -mutant " + t.Mutant
	}
	return flags
}

// parts looks up the trial's names, and adds up what they need.
func (t trial) parts() (workloads []workload.Workload, nemeses []fault.Nemesis, needs testbed.Needs, err error) {
	workloads, workloadErr := named("workload", t.Workloads, workload.All, workloadName)
	nemeses, nemesisErr := named("nemesis", t.Nemeses, fault.All, nemesisName)
	for _, w := range workloads {
		needs = needs.And(w.Needs)
	}
	for _, n := range nemeses {
		needs = needs.And(n.Needs)
	}
	return workloads, nemeses, needs, errors.Join(workloadErr, nemesisErr)
}

// clientProcess is the argument of a client process.
type clientProcess struct {
	workload.Process
	Workloads string
}

func (p clientProcess) run(ctx context.Context) error {
	workloads, err := named("workload", p.Workloads, workload.All, workloadName)
	if err != nil {
		return err
	}
	return p.Run(ctx, workloads)
}

// run leaves the history, the logs and the report in the working folder. An error means that there is no verdict.
func (t trial) run(ctx context.Context) error {
	workloads, nemeses, needs, err := t.parts()
	if err != nil {
		return err
	}
	if err := os.Mkdir(workload.JournalDir, 0o755); err != nil {
		return err
	}
	starting, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	bed, err := testbed.Start(starting, t.Binary, t.Servers, needs)
	if err != nil {
		return err
	}
	result := &report.Run{Command: "go run ./jepsen " + t.flags()}
	err = t.exercise(ctx, bed, workloads, nemeses, result)
	result.Add("cluster", crashes(bed))
	bed.Close()
	if err != nil {
		return err
	}

	if result.History, err = history.Collect(workload.JournalDir); err != nil {
		return err
	}
	for _, w := range workloads {
		result.Add(w.Name, judge(w, result)...)
	}
	if result.Verdict() == check.Valid {
		err = testbed.Tidy()
	}
	return errors.Join(err, result.Save(), os.RemoveAll(workload.JournalDir))
}

// judge checks a workload's history. Without its last reads, a violation may be only their absence.
func judge(w workload.Workload, result *report.Run) []check.Finding {
	h := result.History.Of(w.Name)
	complete := slices.ContainsFunc(result.Findings, func(f report.Finding) bool {
		return f.Subject == w.Name && f.Check == progress && f.Verdict == check.Valid
	})
	findings := w.Check(h)
	for i, finding := range findings {
		if !complete && finding.Verdict == check.Invalid {
			findings[i].Verdict, findings[i].Detail = check.Undecided, "the last reads are missing; without them:\n"+finding.Detail
		}
	}
	return append(findings, w.Quota.Judge(h.Where(func(op history.Op) bool { return op.Call < result.End })))
}

// exercise runs the workloads through the faults, and then checks what only a live cluster can show.
func (t trial) exercise(ctx context.Context, bed *testbed.Bed, workloads []workload.Workload, nemeses []fault.Nemesis, result *report.Run) error {
	for _, w := range workloads {
		if w.Setup != nil {
			if err := w.Setup(ctx, bed); err != nil {
				return fmt.Errorf("set up %s: %w", w.Name, err)
			}
		}
	}
	result.Start = history.Now()
	process := workload.Process{Name: "final", ContextFile: bed.ContextFile(), Seed: t.Seed, Started: result.Start}
	if err := bed.StartClients(func(name string, server *testbed.Node) []string {
		p := process
		p.Name, p.Server = name, server.Address
		return selfCommand(clientRole, clientProcess{p, t.Workloads})
	}); err != nil {
		return err
	}

	leader, unhealthy := bed.AwaitLeader(ctx)
	for planned, episode := range fault.Schedule(nemeses, t.Duration+overtime, t.Seed) {
		if unhealthy != nil || (planned >= t.Duration && quotasMet(workloads)) {
			break
		}
		fmt.Printf("%6.1fs %v\n", result.Seconds(history.Now()), episode)
		records, err := episode.Run(ctx, bed, leader)
		if err != nil {
			return err
		}
		result.Faults = append(result.Faults, records...)
		leader, unhealthy = bed.AwaitLeader(ctx)
	}
	result.Add("cluster", check.NoError("healthy after each fault", unhealthy, fmt.Sprintf("%d faults", len(result.Faults))))
	time.Sleep(time.Second) // for the clients to see what the last fault did
	bed.StopClients()
	result.End = history.Now()
	if unhealthy != nil {
		return context.Cause(ctx)
	}

	for _, w := range workloads {
		worker, err := process.NewWorker(w, 0, bed.Client)
		if err != nil {
			return err
		}
		for _, step := range w.Final {
			err = errors.Join(err, testbed.Eventually(ctx, func(ctx context.Context) error { return step(ctx, worker, bed) }))
		}
		result.Add(w.Name, check.NoError(progress, errors.Join(err, worker.Close()), ""))
	}
	hash, err := bed.AwaitAgreement(ctx)
	result.Add("cluster", check.NoError("replicas agree", err, fmt.Sprintf("SHA-256 %.12s", hash)))
	return context.Cause(ctx)
}

func quotasMet(workloads []workload.Workload) bool {
	h, err := history.Collect(workload.JournalDir)
	return err == nil && !slices.ContainsFunc(workloads, func(w workload.Workload) bool { return w.Quota.Judge(h.Of(w.Name)).Verdict != check.Valid })
}

var goCrash = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE).*`)

// crashes also reads the logs, since a node that was meant to die must still not panic.
func crashes(bed *testbed.Bed) check.Finding {
	violations := check.Violations(bed.Crashes())
	logs, _ := filepath.Glob(bed.Path("*.log")) // The pattern is well formed.
	for _, path := range logs {
		if log, err := os.ReadFile(path); err != nil {
			violations.Add("%v", err)
		} else if line := goCrash.Find(log); line != nil {
			violations.Add("%s: %s", strings.TrimSuffix(filepath.Base(path), ".log"), line)
		}
	}
	return violations.Finding("nothing crashes", "%d processes", len(logs))
}

// selfCommand returns the command that runs this program in another role.
func selfCommand[T trial | clientProcess](role string, argument T) []string {
	self, err := os.Executable()
	encoded, encodeErr := json.Marshal(argument)
	if err := errors.Join(err, encodeErr); err != nil {
		panic(err)
	}
	return []string{self, role, string(encoded)}
}
