package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	// spinnersPerCore busy processes compete with the cluster for each core.
	spinnersPerCore = 2
	// holders each keep one lock throughout, on the default lease.
	holders = 20
)

// saturation counts false alarms while every core is overloaded, by busy loops
// and by 512 clients locking as fast as they can.
func saturation(ctx context.Context, b *bench) error {
	fleet, err := startFleet(ctx, b, fleetSize)
	if err != nil {
		return err
	}
	defer fleet.Kill()
	locks := make([]*client.Lock, holders)
	for i := range locks {
		session, err := fleet.Client.NewSession(ctx)
		if err != nil {
			return err
		}
		if locks[i], err = session.Lock(ctx, fmt.Sprint("held-", i)); err != nil {
			return err
		}
	}
	before, err := fleet.Client.Status(ctx)
	if err != nil {
		return err
	}
	perSecond, err := overload(ctx, b, fleet)
	if err != nil {
		return err
	}
	after, err := fleet.Client.Status(ctx)
	if err != nil {
		return err
	}
	lost := 0
	for _, lock := range locks {
		if lock.Unlock(ctx) != nil {
			lost++
		}
	}
	downs, err := countDowns(ctx, fleet)
	if err != nil {
		return err
	}
	fmt.Printf("%v at %.0f lock cycles a second, beside %d busy loops\n", b.saturate, perSecond, spinnersPerCore*runtime.NumCPU())
	count := func(name string, n int) {
		b.add(row{name: name + " under saturation", lowerIsBetter: true, atMost: new(0.0)}).record(muster, float64(n))
	}
	count("elections", int(after.Term-before.Term))
	count("lost locks", lost)
	count("false Downs", downs)
	return nil
}

func overload(ctx context.Context, b *bench, fleet *devcluster.Cluster) (perSecond float64, err error) {
	// The limit on CPU time ends a loop even if nothing else does.
	loop := fmt.Sprintf("ulimit -t %d; while :; do :; done", (b.saturate+time.Minute)/time.Second)
	for range spinnersPerCore * runtime.NumCPU() {
		spinner := &devcluster.Node{Name: "spinner", LogFile: os.DevNull, Argv: []string{"sh", "-c", loop}}
		if err := spinner.Start(); err != nil {
			return 0, err
		}
		defer spinner.Kill()
	}
	// With its warm-up, this lasts for the time asked.
	return throughput(ctx, musterCluster{fleet}, b.saturate*4/5, load{512, 8}, ownLock)
}

func countDowns(ctx context.Context, fleet *devcluster.Cluster) (downs int, err error) {
	for _, node := range fleet.Hosts {
		host, err := getHost(ctx, fleet, node)
		if err != nil {
			return 0, err
		}
		for _, transition := range host.History {
			if transition.To == api.Host_Down {
				downs++
			}
		}
	}
	return downs, nil
}
