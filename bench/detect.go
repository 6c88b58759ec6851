package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	fleetSize = 10
	// detectPeriod is how often the verdict is looked for.
	detectPeriod = 5 * time.Millisecond
	// longestDetection is when a detection counts as failed.
	longestDetection = time.Minute
)

// verdicts holds the rows for one way of losing a host. Only Muster has a state before Down.
type verdicts struct {
	signal      syscall.Signal
	alert, down *row
}

// detect measures how soon one observer knows that one of ten hosts has gone.
func detect(ctx context.Context, b *bench) error {
	timing := func(name string, targets map[string]float64, atMost *float64) *row {
		return b.add(row{name: name, unit: "ms", lowerIsBetter: true, targets: targets, atMost: atMost})
	}
	twice := map[string]float64{memberlist: 2}
	var all []verdicts
	if b.wants("killed agent") {
		all = append(all, verdicts{syscall.SIGKILL, timing("killed agent is Alert", nil, new(200.0)), timing("killed agent is Down", twice, nil)})
	}
	if b.wants("frozen agent") {
		all = append(all, verdicts{syscall.SIGSTOP, nil, timing("frozen agent is Down", twice, nil)})
	}
	for _, v := range all {
		if err := interleave(b, []func(context.Context, *bench) error{v.measureMuster, v.measureMemberlist},
			func(measure func(context.Context, *bench) error) error { return measure(ctx, b) }); err != nil {
			return err
		}
	}
	return nil
}

func (v verdicts) measureMuster(ctx context.Context, b *bench) error {
	fleet, err := startFleet(ctx, b, fleetSize)
	if err != nil {
		return err
	}
	defer fleet.Kill()
	sleep(ctx, 2*settle) // a new controller judges nobody at first
	ctx, cancel := context.WithTimeout(ctx, longestDetection)
	defer cancel()
	victim, began := fleet.Hosts[fleetSize/2], time.Now()
	victim.Signal(v.signal)
	reach := func(r *row, statuses ...api.Host_Status) error {
		return await(ctx, detectPeriod, func() error {
			host, err := getHost(ctx, fleet, victim)
			if err != nil {
				return err
			}
			if !slices.Contains(statuses, host.Status) {
				return fmt.Errorf("%s is still %s", host.Name, host.Status)
			}
			r.record(muster, milliseconds(time.Since(began)))
			return nil
		})
	}
	if v.alert != nil {
		if err := reach(v.alert, api.Host_Alert, api.Host_Down); err != nil {
			return err
		}
	}
	return reach(v.down, api.Host_Down)
}

func getHost(ctx context.Context, fleet *devcluster.Cluster, host *devcluster.Node) (*api.Host, error) {
	return api.NewHostsClient(fleet.Client.Conn()).GetHost(ctx, &api.GetHostRequest{Name: host.Name})
}

// measureMemberlist makes the first of eleven members the observer.
func (v verdicts) measureMemberlist(ctx context.Context, b *bench) error {
	binary := filepath.Join(b.bin, "member")
	if err := b.need(memberlist, binary); err != nil {
		return err
	}
	pool, ports, err := newProcesses(b.folder("memberlist"), 1+fleetSize, 1)
	if err != nil {
		return err
	}
	defer pool.kill()
	ctx, cancel := context.WithTimeout(ctx, longestDetection)
	defer cancel()
	observer := pool.nodes[0]
	observed := func(event string, node *devcluster.Node) error {
		return await(ctx, detectPeriod, func() error {
			if !slices.Contains(strings.Split(observer.LogTail(4*fleetSize), "\n"), event+" "+node.Name) {
				return fmt.Errorf("memberlist saw no %s of %s", event, node.Name)
			}
			return nil
		})
	}
	key := make([]byte, 32)
	rand.Read(key)
	for i, node := range pool.nodes {
		if node.Argv = []string{binary, node.Name, ports[i][0], hex.EncodeToString(key)}; node != observer {
			node.Argv = append(node.Argv, observer.Address)
		}
		if err := node.Start(); err != nil {
			return err
		}
		if err := observed("join", node); err != nil {
			return err
		}
	}
	sleep(ctx, settle)
	victim, began := pool.nodes[fleetSize/2], time.Now()
	victim.Signal(v.signal)
	if err := observed("leave", victim); err != nil {
		return err
	}
	v.down.record(memberlist, milliseconds(time.Since(began)))
	return nil
}
