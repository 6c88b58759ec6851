package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// The systems, as rows and targets name them.
const (
	muster     = "Muster"
	etcd       = "etcd"
	zookeeper  = "ZooKeeper"
	memberlist = "memberlist"
)

// errMissing means that a peer is not installed, or was left out. Its rows read "not measured".
var errMissing = errors.New("not measured")

// bench holds the settings and the results of one run.
type bench struct {
	bin, dir           string
	rounds             int
	duration, saturate time.Duration
	rowFilter, skip    string

	rows    []*row
	folders int
}

// add lists a row in the report.
func (b *bench) add(r row) *row {
	r.samples = map[string][]float64{}
	b.rows = append(b.rows, &r)
	return &r
}

// wants reports whether the flags ask for the row of that name.
func (b *bench) wants(name string) bool { return strings.Contains(name, b.rowFilter) }

// folder returns the path for a new folder, which is removed after a run without errors.
func (b *bench) folder(name string) string {
	b.folders++
	return filepath.Join(b.dir, fmt.Sprint(name, "-", b.folders))
}

// need returns errMissing unless a peer is wanted and its file exists.
func (b *bench) need(peer, path string) error {
	if slices.Contains(strings.Split(strings.ToLower(b.skip), ","), strings.ToLower(peer)) {
		return errMissing
	}
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w: %w", errMissing, err)
	}
	return nil
}

// interleave measures each of systems once a round, starting each round with
// the next, since this machine's speed drifts. It passes over a missing peer.
func interleave[S any](b *bench, systems []S, measure func(S) error) error {
	for round := range b.rounds {
		for i := range systems {
			if err := measure(systems[(round+i)%len(systems)]); err != nil && !errors.Is(err, errMissing) {
				return err
			}
		}
	}
	return nil
}

// operation is one unit of a client's work.
type operation func(context.Context) error

// rate repeats each operation in a goroutine of its own, and returns how many
// complete each second, after a warm-up of a quarter of the duration. It
// runs on until it has counted at least as many as there are goroutines.
func rate(ctx context.Context, duration time.Duration, operations []operation) (float64, error) {
	var (
		done    atomic.Int64
		stopped atomic.Bool
	)
	clients, ctx := errgroup.WithContext(ctx)
	for _, operate := range operations {
		clients.Go(func() error {
			for !stopped.Load() {
				if err := operate(ctx); err != nil {
					return err
				}
				done.Add(1)
			}
			return nil
		})
	}
	sleep(ctx, duration/4)
	began, before := time.Now(), done.Load()
	sleep(ctx, duration)
	for done.Load()-before < int64(len(operations)) && ctx.Err() == nil {
		sleep(ctx, duration/10)
	}
	perSecond := float64(done.Load()-before) / time.Since(began).Seconds()
	stopped.Store(true)
	return perSecond, clients.Wait()
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// await polls until ready returns nil.
func await(ctx context.Context, period time.Duration, ready func() error) error {
	for {
		err := ready()
		if err == nil || ctx.Err() != nil {
			return err
		}
		sleep(ctx, period)
	}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
