package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// smallStore stands as the peer of the large one.
const smallStore = "1,000 leaves"

// filledStore is a cluster with one store, whose leaves are all in one map.
type filledStore struct {
	*devcluster.Cluster
	label  string
	leaves int
}

func fillStore(ctx context.Context, b *bench, label string, leaves int) (*filledStore, error) {
	fleet, err := startFleet(ctx, b, 0)
	if err != nil {
		return nil, err
	}
	document := []byte{'{'}
	for i := range leaves {
		document = fmt.Appendf(document, `"host-%d":%d,`, i, i)
	}
	document[len(document)-1] = '}'
	if _, err := fleet.Client.Config("bench").Set(ctx, "/hosts", json.RawMessage(document)); err != nil {
		fleet.Kill()
		return nil, err
	}
	return &filledStore{fleet, label, leaves}, nil
}

func (s *filledStore) edit(ctx context.Context) error {
	_, err := s.Client.Config("bench").Set(ctx, "/hosts/host-"+strconv.Itoa(rand.IntN(s.leaves)), rand.Uint64())
	return err
}

func configScale(ctx context.Context, b *bench) error {
	const prefix = "1,000,000 leaves: "
	if !b.wants(prefix) {
		return nil
	}
	large, err := fillStore(ctx, b, muster, 1_000_000)
	if err != nil {
		return err
	}
	defer large.Kill()
	small, err := fillStore(ctx, b, smallStore, 1000)
	if err != nil {
		return err
	}
	defer small.Kill()
	edits := b.add(row{name: prefix + "edits, 1 client", unit: "/s", targets: map[string]float64{smallStore: 0.8}})
	if err := interleave(b, []*filledStore{large, small}, func(s *filledStore) error {
		perSecond, err := rate(ctx, b.duration, []operation{s.edit})
		edits.record(s.label, perSecond)
		return err
	}); err != nil {
		return err
	}

	stall := b.add(row{name: prefix + "longest write through a snapshot", unit: "ms", lowerIsBetter: true, atMost: new(100.0)})
	for range b.rounds {
		longest, err := large.longestWriteThroughSnapshot(ctx)
		if err != nil {
			return err
		}
		stall.record(muster, milliseconds(longest))
	}
	if err := large.recordMemory(b, prefix+"a server's peak memory, history full"); err != nil {
		return err
	}
	for _, server := range large.Servers {
		server.Kill()
		err = errors.Join(err, server.Start())
	}
	if err := errors.Join(err, large.AwaitHealthy(ctx), large.edit(ctx)); err != nil {
		return err
	}
	return large.recordMemory(b, prefix+"the same, restored from a snapshot")
}

// longestWriteThroughSnapshot has clients write until the leader has begun and finished a snapshot.
func (s *filledStore) longestWriteThroughSnapshot(ctx context.Context) (longest time.Duration, err error) {
	leader, err := s.Leader(ctx)
	if err != nil {
		return 0, err
	}
	var mu sync.Mutex
	timed := func(write operation) operation {
		return func(ctx context.Context) error {
			began := time.Now()
			err := write(ctx)
			mu.Lock()
			defer mu.Unlock()
			longest = max(longest, time.Since(began))
			return err
		}
	}
	// Larger values in a second store fill the log, which is what brings a snapshot on.
	fill := func(ctx context.Context) error {
		_, err := s.Client.Config("filler").Set(ctx, "/value", strings.Repeat(freshValue(), 8))
		return err
	}
	// The first that appears may have begun before the clients did.
	for seen := map[string]bool{}; len(seen) < 3 && err == nil; {
		snapshots, _ := filepath.Glob(filepath.Join(leader.DataDir, "raft", "snapshots", "*[0-9]"))
		seen[strings.Join(snapshots[max(len(snapshots)-1, 0):], "")] = true
		_, err = rate(ctx, 200*time.Millisecond, slices.Repeat([]operation{timed(s.edit), timed(fill)}, 8))
	}
	return longest, err
}

func (s *filledStore) recordMemory(b *bench, name string) error {
	r := b.add(row{name: name, unit: "MiB", lowerIsBetter: true, atMost: new(1024.0)})
	return recordPeakMemory(r, s.Servers...)
}

func recordPeakMemory(r *row, servers ...*devcluster.Node) error {
	for _, server := range servers {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Pid))
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		var kibibytes float64
		if _, scanErr := fmt.Sscan(peak, &kibibytes); err != nil || scanErr != nil {
			return errors.Join(err, scanErr)
		}
		r.record(muster, kibibytes/1024)
	}
	return nil
}
