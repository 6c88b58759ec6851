package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	// writePeriod is how often a new write starts, whatever became of the last.
	// So no system waits for a client's timeout, and gaps are known to within this.
	writePeriod = 2 * time.Millisecond
	// settle is how long a new cluster idles before it is measured.
	settle = 3 * time.Second
	// longestGap is when a takeover counts as failed.
	longestGap = 20 * time.Second
)

// takeover measures the pause in writes when the leader goes, and idle memory.
func takeover(ctx context.Context, b *bench) error {
	memory := b.add(row{name: "idle memory of a server", unit: "MiB", lowerIsBetter: true, atMost: new(40.0)})
	for _, fault := range []struct {
		row    row
		signal syscall.Signal
	}{
		{row{name: "write gap, leader killed", targets: map[string]float64{etcd: 25}}, syscall.SIGKILL},
		{row{name: "write gap, leader frozen", targets: map[string]float64{etcd: 3}}, syscall.SIGSTOP},
		{row{name: "write gap, leader stopped", atMost: new(25.0)}, syscall.SIGTERM},
	} {
		if !b.wants(fault.row.name) {
			continue
		}
		fault.row.unit, fault.row.lowerIsBetter = "ms", true
		gaps, failures := b.add(fault.row), 0
		if err := interleave(b, []starter{startMuster, startEtcd}, func(start starter) error {
			c, err := start(ctx, b)
			if err != nil {
				return err
			}
			defer c.kill()
			sleep(ctx, settle)
			if err := recordMemory(memory, c.system(), c.servers()); err != nil {
				return err
			}
			gap, failed, err := writeGap(ctx, c, fault.signal)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", fault.row.name, c.system(), err)
			}
			if gaps.record(c.system(), milliseconds(gap)); c.system() == muster {
				failures += failed
			}
			return nil
		}); err != nil {
			return err
		}
		name := strings.Replace(fault.row.name, "write gap", "failed calls", 1)
		b.add(row{name: name, lowerIsBetter: true, atMost: new(0.0)}).record(muster, float64(failures))
	}
	return agentMemory(ctx, b)
}

// writeGap signals the leader under a steady flow of writes, and returns the
// longest time between two that succeeded. A peer's client is given only the
// other servers, which is its best case.
func writeGap(ctx context.Context, c cluster, signal syscall.Signal) (gap time.Duration, failed int, err error) {
	leader, err := c.leader(ctx)
	if err != nil {
		return 0, 0, err
	}
	conn, err := c.connect(ctx, slices.DeleteFunc(slices.Clone(c.servers()), func(n *devcluster.Node) bool { return n == leader })...)
	if err != nil {
		return 0, 0, err
	}
	defer conn.close()
	write, err := conn.writer(ctx)
	if err != nil {
		return 0, 0, err
	}
	// The gap is over once this many writes that began after the leader's end have succeeded.
	const warmUp, enough = 200, 50
	var (
		mu        sync.Mutex
		writing   sync.WaitGroup
		last      time.Time
		signalled bool
		recovered int
	)
	ctx, cancel := context.WithTimeout(ctx, longestGap)
	defer cancel()
	ticker := time.NewTicker(writePeriod)
	defer ticker.Stop()
	for started := 0; ctx.Err() == nil; started++ {
		if <-ticker.C; started == warmUp {
			mu.Lock()
			signalled = true
			mu.Unlock()
			leader.Signal(signal)
		}
		late := started > warmUp && (signal == syscall.SIGSTOP || !leader.Running())
		writing.Go(func() {
			err := write(ctx)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case ctx.Err() != nil:
			case err != nil:
				failed++
			default:
				if signalled && !last.IsZero() {
					gap = max(gap, time.Since(last))
				}
				if last = time.Now(); late {
					if recovered++; recovered == enough {
						cancel()
					}
				}
			}
		})
	}
	if writing.Wait(); recovered < enough {
		return 0, 0, errors.New("writes did not resume")
	}
	return gap, failed, nil
}

func agentMemory(ctx context.Context, b *bench) error {
	const name = "idle memory of an agent"
	if !b.wants(name) {
		return nil
	}
	fleet, err := startFleet(ctx, b, 5)
	if err != nil {
		return err
	}
	defer fleet.Kill()
	sleep(ctx, settle)
	return recordMemory(b.add(row{name: name, unit: "MiB", lowerIsBetter: true, atMost: new(25.0)}), muster, fleet.Hosts)
}

// recordMemory records each node's resident size, shared pages of the binary included.
func recordMemory(r *row, system string, nodes []*devcluster.Node) error {
	for _, node := range nodes {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", node.Pid))
		if err != nil {
			return err
		}
		var mapped, resident int
		if _, err := fmt.Sscan(string(text), &mapped, &resident); err != nil {
			return err
		}
		r.record(system, float64(resident*os.Getpagesize())/(1<<20))
	}
	return nil
}
