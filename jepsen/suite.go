package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/mutant"
	"github.com/muster-fleet/muster/jepsen/network"
	"github.com/muster-fleet/muster/jepsen/report"
)

const (
	// A race may have to go a planted bug's way. So it gets huntTrials runs, the first of
	// huntDuration, and each twice as long as the last.
	huntTrials   = 4
	huntDuration = 15 * time.Second
	// stopTimeout is how long an interrupted trial has to end its processes. They also die with it.
	stopTimeout = 20 * time.Second
)

// suite builds binaries, and runs trials one after another.
type suite struct {
	out      string
	binaries map[build]string
}

type build struct {
	hooks  bool
	mutant string
}

// prove fails unless every trial is valid.
func (s *suite) prove(ctx context.Context, trials []trial) error {
	for _, t := range trials {
		if _, _, needs, _ := t.parts(); needs.Network {
			if err := network.Available(); err != nil {
				return fmt.Errorf("%w; every -nemesis but partition and slow works without", err)
			}
		}
	}
	failed := 0
	for _, t := range trials {
		result, err := s.launch(ctx, t)
		if err != nil {
			return err
		}
		if result.Verdict() != check.Valid {
			failed++
		}
	}
	return tally(len(trials), failed, "runs were not valid")
}

// hunt fails unless each planted bug is found, by the check that is meant to find it.
func (s *suite) hunt(ctx context.Context, names string, seed uint64) error {
	mutants, err := named("mutant", names, mutant.All, mutantName)
	if err != nil {
		return err
	}
	var summary strings.Builder
	missed := 0
	for _, m := range mutants {
		runs, caught := 0, false
		for ; runs < huntTrials && !caught; runs++ {
			result, err := s.launch(ctx, trial{Workloads: m.Workload, Nemeses: m.Nemesis, Servers: 3, Duration: huntDuration << runs, Seed: seed + uint64(runs), Mutant: m.Name})
			if err != nil {
				return err
			}
			caught = slices.ContainsFunc(result.Findings, func(f report.Finding) bool { return f.Check == m.Check && f.Verdict == check.Invalid })
		}
		if caught {
			fmt.Fprintf(&summary, "caught  %-22s in run %d, by %q\n", m.Name, runs, m.Check)
		} else {
			missed++
			fmt.Fprintf(&summary, "MISSED  %-22s in %d runs, by %q\n", m.Name, runs, m.Check)
		}
	}
	fmt.Print(summary.String())
	return tally(len(mutants), missed, "planted bugs were missed")
}

func tally(total, failed int, what string) error {
	fmt.Printf("%d passed, %d failed\n", total-failed, failed)
	if failed > 0 {
		return fmt.Errorf("%d of %d %s", failed, total, what)
	}
	return nil
}

// launch runs a trial in a process and a folder of its own, and prints its findings.
func (s *suite) launch(ctx context.Context, t trial) (*report.Run, error) {
	fmt.Println("===", t.flags())
	_, _, needs, err := t.parts()
	if err != nil {
		return nil, err
	}
	if t.Binary, err = s.binary(build{needs.Hooks, t.Mutant}); err != nil {
		return nil, err
	}
	argv := selfCommand(trialRole, t)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdout, os.Stderr, stopTimeout
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if needs.Network {
		if err := network.Available(); err != nil {
			return nil, err
		}
		network.Isolate(cmd)
	}
	if err := os.MkdirAll(s.out, 0o755); err != nil {
		return nil, err
	}
	if cmd.Dir, err = os.MkdirTemp(s.out, fmt.Sprintf("%s-%s-%s-%d-", time.Now().Format("20060102-150405"), t.Workloads, t.Nemeses, t.Servers)); err != nil {
		return nil, err
	}
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("the run in %s gave no verdict: %w", cmd.Dir, err)
	}
	result, err := report.Load(cmd.Dir)
	if err != nil {
		return nil, err
	}
	fmt.Printf("%s%s: %s\n\n", result.Text(), result.Verdict(), filepath.Join(cmd.Dir, report.Page))
	return result, nil
}

// binary builds muster once for each variant. Without hooks or a mutant it is the one that ships.
func (s *suite) binary(b build) (string, error) {
	if dir, ok := s.binaries[b]; ok {
		return filepath.Join(dir, "muster"), nil
	}
	dir, err := os.MkdirTemp("", "muster-jepsen-")
	if err != nil {
		return "", err
	}
	if s.binaries == nil {
		s.binaries = map[build]string{}
	}
	s.binaries[b] = dir
	var flags []string
	if b.hooks {
		flags = append(flags, "-tags", "chaos")
	}
	if i := slices.IndexFunc(mutant.All, func(m mutant.Mutant) bool { return m.Name == b.mutant }); i >= 0 {
		overlay, err := mutant.All[i].Overlay(dir)
		if err != nil {
			return "", err
		}
		flags = append(flags, "-overlay", overlay)
	}
	return devcluster.Build(dir, flags...)
}

func (s *suite) close() {
	for _, dir := range s.binaries {
		os.RemoveAll(dir)
	}
}
