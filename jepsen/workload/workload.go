// Package workload is the traffic. Each workload is one file here, one entry in All, and a checker
// in package check.
package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

// All lists the workloads.
var All = []Workload{lockWorkload, hostsWorkload, runWorkload, configWorkload, watchWorkload, dispatchWorkload}

// Workload is traffic, and the judge of what it saw. All its functions run in the run's folder.
type Workload struct {
	Name  string
	Needs testbed.Needs
	// Setup, if set, runs in the suite's own process before the clients start. ctx lasts for the run.
	Setup func(ctx context.Context, bed *testbed.Bed) error
	// Roles are played in every client process, which faults kill, freeze and cut off.
	Roles []Role
	// Final runs in the suite's own process once the faults have ended and the clients have stopped.
	// Its steps prove that the cluster makes progress, and record the last reads.
	Final []Step
	// Quota must be met by the Roles. On a slow machine the faults go on for longer, until it is.
	Quota check.Quota
	// Check judges the workload's own operations.
	Check func(history.History) []check.Finding
}

// Step is called again until it returns nil. If it never does, the run is invalid.
type Step func(ctx context.Context, w *Worker, bed *testbed.Bed) error

// Role is what one goroutine of each client process does.
type Role struct {
	// Pinned keeps its client to one server, which forwards, or may have been deposed.
	Pinned bool
	// Play works until ctx ends. If it returns earlier, it is called again.
	Play func(ctx context.Context, w *Worker)
}

// Worker is the player of a role.
type Worker struct {
	*history.Journal
	// Name is unique in the run.
	Name   string
	Client *client.Client
	// Random is fixed by the seed.
	Random *rand.Rand

	started history.Time
	ids     int
}

const (
	// callTimeout outlasts most faults, so that retries are tested, but not all, so that giving up is.
	callTimeout = 2500 * time.Millisecond
	keyLifetime = 20 * time.Second
)

// NewID returns a string that is unique in the run.
func (w *Worker) NewID() string {
	w.ids++
	return fmt.Sprintf("%s.%d", w.Name, w.ids)
}

// Key returns the present key of the given name. All workers move on to a new one together, which
// keeps the checker's work in proportion to the length of the run.
func (w *Worker) Key(name string) string {
	return fmt.Sprintf("%s/%d", name, (history.Now()-w.started)/keyLifetime)
}

// Up returns a random time up to most.
func (w *Worker) Up(most time.Duration) time.Duration {
	return time.Duration(w.Random.Int64N(int64(most)))
}

// OneIn is true once in n times.
func (w *Worker) OneIn(n int) bool { return w.Random.IntN(n) == 0 }

// Rest sleeps for a random time up to most, and reports whether the worker should go on.
func (w *Worker) Rest(ctx context.Context, most time.Duration) bool {
	select {
	case <-time.After(w.Up(most)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Do records one call, made under the usual timeout. An output that is not nil replaces the input.
func (w *Worker) Do(ctx context.Context, kind, key string, input any, do func(context.Context) (output any, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	call := w.Begin(kind, key, input)
	output, err := do(ctx)
	call.End(output, err)
	return err
}
