// Command jepsen is Muster's chaos suite. It builds muster, runs workloads against a real cluster
// while it injects faults, and checks what the clients saw. docs/guarantees.md is its manual.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/jepsen/fault"
	"github.com/muster-fleet/muster/jepsen/mutant"
	"github.com/muster-fleet/muster/jepsen/workload"
)

// The suite starts itself again in these roles, with one argument in JSON.
const (
	trialRole  = "trial"
	clientRole = "client"
)

// usageError is a mistake in the flags.
type usageError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "jepsen:", err)
	if errors.As(err, &usageError{}) {
		os.Exit(2)
	}
	os.Exit(1)
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 2 && args[0] == trialRole:
		return play[trial](ctx, args[1])
	case len(args) == 2 && args[0] == clientRole:
		return play[clientProcess](ctx, args[1])
	}
	var s suite
	var t trial
	flags := flag.NewFlagSet("jepsen", flag.ExitOnError)
	flags.StringVar(&t.Workloads, "workload", "all", "workloads to run together: "+choices(workload.All, workloadName))
	flags.StringVar(&t.Nemeses, "nemesis", "all", "faults to mix: "+choices(fault.All, nemesisName))
	flags.DurationVar(&t.Duration, "duration", 70*time.Second, "planned length of each run's faults and calms")
	flags.Uint64Var(&t.Seed, "seed", 0, "fixes the faults and each worker's choices (default random)")
	servers := flags.String("servers", "3", "size of the cluster: 3, 5, or 3,5 for a run with each")
	matrix := flags.Bool("matrix", false, "give each nemesis a run of its own, and then mix them")
	mutants := flags.String("mutant", "", "plant each of these bugs in turn, and fail unless it is caught: "+choices(mutant.All, mutantName))
	flags.StringVar(&s.out, "out", "bin/jepsen", "`folder` for histories, logs and reports")
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() > 0 || t.Duration <= 0 {
		return usageError{errors.New("give only flags, and a positive -duration; -help lists them")}
	}
	if t.Seed == 0 {
		t.Seed = 1 + rand.Uint64N(1e9)
	}
	defer s.close()
	if *mutants != "" {
		return s.hunt(ctx, *mutants, t.Seed)
	}
	trials, err := t.expand(*servers, *matrix)
	if err != nil {
		return err
	}
	return s.prove(ctx, trials)
}

func play[T interface{ run(context.Context) error }](ctx context.Context, argument string) error {
	var role T
	if err := json.Unmarshal([]byte(argument), &role); err != nil {
		return err
	}
	return role.run(ctx)
}

// expand returns the trials that the flags ask for.
func (t trial) expand(servers string, matrix bool) (trials []trial, err error) {
	sizes, err := named("number of servers", servers, []int{3, 5}, func(size int) string { return fmt.Sprint(size) })
	if err != nil {
		return nil, err
	}
	_, nemeses, _, err := t.parts()
	if err != nil {
		return nil, err
	}
	for _, t.Servers = range sizes {
		if matrix && len(nemeses) > 1 {
			for _, nemesis := range nemeses {
				alone := t
				alone.Nemeses = nemesis.Name
				trials = append(trials, alone)
			}
		}
		trials = append(trials, t)
		t.Seed++
	}
	return trials, nil
}

// named returns the items that a list of names with commas, or "all", selects.
func named[T any](what, list string, all []T, name func(T) string) ([]T, error) {
	if list == "all" {
		return all, nil
	}
	wanted := strings.Split(list, ",")
	for _, word := range wanted {
		if !slices.ContainsFunc(all, func(item T) bool { return name(item) == word }) {
			return nil, usageError{fmt.Errorf("%q is no %s; choose from %s", word, what, choices(all, name))}
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !slices.Contains(wanted, name(item)) }), nil
}

func choices[T any](all []T, name func(T) string) string {
	var names []string
	for _, item := range all {
		names = append(names, name(item))
	}
	return strings.Join(names, ", ") + ", or all"
}

func workloadName(w workload.Workload) string { return w.Name }
func nemesisName(n fault.Nemesis) string      { return n.Name }
func mutantName(m mutant.Mutant) string       { return m.Name }
