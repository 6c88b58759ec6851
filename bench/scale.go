package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
)

const (
	smallFleet, largeFleet = 1_000, 10_000
	barriersPerRun         = 10
	// fleetPeriod is how often a whole fleet is listed, which is itself some work.
	fleetPeriod = 250 * time.Millisecond
)

// scale measures three real servers under simulated agents, which share this process and the
// machine's cores with them: first attached to the servers, and then under real relays.
func scale(ctx context.Context, b *bench) error {
	barrier := map[int]float64{}
	for _, hosts := range []int{smallFleet, largeFleet} {
		if name := fmt.Sprintf("%d simulated agents", hosts); b.wants(name) {
			var err error
			if barrier[hosts], err = measureFleet(ctx, b, name, hosts); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	if len(barrier) == 2 {
		b.add(row{name: "growth of a barrier with ten times the agents", unit: "x", lowerIsBetter: true, atMost: new(float64(largeFleet / smallFleet))}).
			record(muster, barrier[largeFleet]/barrier[smallFleet])
	}
	return nil
}

// measureFleet returns the median time of a barrier without relays.
func measureFleet(ctx context.Context, b *bench, name string, hosts int) (float64, error) {
	fleet, err := startFleet(ctx, b, 0)
	if err != nil {
		return 0, err
	}
	defer fleet.Kill()
	stop, err := simulate(ctx, fleet, hosts)
	defer stop()
	if err == nil {
		err = awaitFleet(ctx, fleet, hosts, func(*api.Host) bool { return true })
	}
	if err != nil {
		return 0, err
	}

	barrier, err := measureBarriers(ctx, b, fleet, name)
	if err != nil {
		return 0, err
	}
	leader, err := fleet.Leader(ctx)
	if err == nil {
		err = recordPeakMemory(b.cost(name, "peak memory of the controller", "MiB", new(1024.0)), leader)
	}
	if err != nil {
		return 0, err
	}

	began := time.Now()
	leader.Kill()
	if err := awaitFleet(ctx, fleet, hosts, func(h *api.Host) bool { return h.Parent != leader.Name }); err != nil {
		return 0, err
	}
	b.cost(name, "all Up after the controller is killed", "ms", nil).record(muster, milliseconds(time.Since(began)))

	if err := errors.Join(leader.Start(), fleet.AwaitHealthy(ctx), moveUnderRelays(ctx, fleet, hosts)); err != nil {
		return 0, err
	}
	_, err = measureBarriers(ctx, b, fleet, name+" under relays")
	return barrier, err
}

func (b *bench) cost(fleet, what, unit string, atMost *float64) *row {
	return b.add(row{name: fleet + ": " + what, unit: unit, lowerIsBetter: true, atMost: atMost})
}

// measureBarriers returns the median time of a barrier. It charges them with the run's start and end.
func measureBarriers(ctx context.Context, b *bench, fleet *devcluster.Cluster, name string) (float64, error) {
	var (
		barrier = b.cost(name, "barrier", "ms", new(500.0))
		cpu     = b.cost(name, "CPU of all servers and relays", "ms a barrier", nil)
		ownCPU  = b.cost(name, "CPU of the simulation", "ms a barrier", nil)
		down    = b.cost(name, "controller's messages down", "a barrier", nil)
		up      = b.cost(name, "controller's messages up", "a barrier", nil)
		pids    []int
	)
	for _, node := range fleet.Nodes() {
		pids = append(pids, node.Pid)
	}
	text := "name: barriers\nsteps:\n"
	for i := range barriersPerRun {
		text += fmt.Sprintf("  - {id: step-%d, run: [\"true\"]}\n", i)
	}
	request := &api.StartRunRequest{Selector: simulatedLabel, Workflow: &api.Invocation{Source: text}}
	tree := api.NewHostsClient(fleet.Client.Conn())
	for range b.rounds {
		sleep(ctx, settle)
		before, err := tree.GetTraffic(ctx, &api.GetTrafficRequest{})
		if err != nil {
			return 0, err
		}
		began, used, ownUsed := time.Now(), cpuTime(pids...), cpuTime(os.Getpid())
		run, err := fleet.Client.StartRun(ctx, request)
		if err == nil {
			run, err = fleet.Client.WaitRun(ctx, run.Id)
		}
		if err != nil {
			return 0, err
		}
		took := time.Since(began)
		cpu.record(muster, milliseconds(cpuTime(pids...)-used)/barriersPerRun)
		ownCPU.record(muster, milliseconds(cpuTime(os.Getpid())-ownUsed)/barriersPerRun)
		after, err := tree.GetTraffic(ctx, &api.GetTrafficRequest{})
		if err != nil {
			return 0, err
		}
		if !run.SucceededEverywhere() {
			return 0, fmt.Errorf("the run %s is %s", run.Id, run.State)
		}
		barrier.record(muster, milliseconds(took)/barriersPerRun)
		// An election starts the counts again.
		if after.Term == before.Term {
			down.record(muster, float64(after.Sent-before.Sent)/barriersPerRun)
			up.record(muster, float64(after.Received-before.Received)/barriersPerRun)
		}
	}
	return median(barrier.samples[muster]), nil
}

// cpuTime adds up what running processes have used, to the kernel's tick of 10 ms.
func cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if fields := strings.Fields(string(stat)); len(fields) > 14 {
			user, _ := strconv.Atoi(fields[13])
			system, _ := strconv.Atoi(fields[14])
			total += time.Duration(user+system) * 10 * time.Millisecond
		}
	}
	return total
}

func moveUnderRelays(ctx context.Context, fleet *devcluster.Cluster, hosts int) error {
	if _, err := fleet.AddHosts(ctx, hosts/limits.RelayChildren+1, "--relay", "--relay-listen", "127.0.0.1:0"); err != nil {
		return err
	}
	// The controller makes the moves by itself.
	return awaitFleet(ctx, fleet, hosts, func(h *api.Host) bool { return strings.HasPrefix(h.Parent, "host-") })
}

// awaitFleet waits until all the simulated hosts are Up and placed. None may be Down on the way.
func awaitFleet(ctx context.Context, fleet *devcluster.Cluster, want int, placed func(*api.Host) bool) error {
	for most := 0; ; sleep(ctx, fleetPeriod) {
		hosts, err := fleet.Client.Hosts(ctx, simulatedLabel)
		ready := 0
		for _, host := range hosts {
			if host.Status == api.Host_Down {
				return fmt.Errorf("%s is Down", host.Name)
			}
			if host.Status == api.Host_Up && placed(host) {
				ready++
			}
		}
		if ready == want {
			return nil
		}
		if most = max(most, ready); ctx.Err() != nil {
			return errors.Join(fmt.Errorf("at most %d of %d hosts were in place", most, want), err)
		}
	}
}
