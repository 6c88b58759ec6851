package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// load says how many clients there are, and how many connections they share.
type load struct{ clients, connections int }

// newClient makes the operation of the client with that number.
type newClient func(ctx context.Context, conn connection, number int) (operation, error)

func ownLock(ctx context.Context, conn connection, number int) (operation, error) {
	return conn.locker(ctx, fmt.Sprint("lock-", number))
}

func sharedLock(ctx context.Context, conn connection, _ int) (operation, error) {
	return conn.locker(ctx, "shared")
}

// locks measures how often clients can take a lock and release it.
func locks(ctx context.Context, b *bench) error {
	clusters, kill, err := startAll(ctx, b, startMuster, startEtcd, startZooKeeper)
	if err != nil {
		return err
	}
	defer kill()
	// A JVM compiles its hot paths only after it has run them for a while.
	for _, c := range clusters {
		warmUp := b.duration / 2
		if c.system() == zookeeper {
			warmUp = 8 * b.duration
		}
		if _, err := throughput(ctx, c, warmUp, load{64, 8}, ownLock); err != nil {
			return err
		}
	}
	for _, work := range []struct {
		name    string
		load    load
		client  newClient
		targets map[string]float64
	}{
		{"lock and unlock, 1 client", load{1, 1}, ownLock, map[string]float64{etcd: 1.2}},
		{"lock and unlock, 64 clients on 64 connections", load{64, 64}, ownLock, map[string]float64{etcd: 3, zookeeper: 2}},
		{"lock and unlock, 64 clients on 1 connection", load{64, 1}, ownLock, map[string]float64{etcd: 4}},
		{"lock and unlock, 512 clients on 8 connections", load{512, 8}, ownLock, map[string]float64{etcd: 10}},
		{"hand-offs, 16 clients on one lock", load{16, 16}, sharedLock, map[string]float64{etcd: 5, zookeeper: 1.3}},
	} {
		if !b.wants(work.name) {
			continue
		}
		r := b.add(row{name: work.name, unit: "/s", targets: work.targets})
		if err := interleave(b, clusters, func(c cluster) error {
			perSecond, err := throughput(ctx, c, b.duration, work.load, work.client)
			if err == nil {
				r.record(c.system(), perSecond)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// throughput connects clients to the leader, and returns their operations per second.
func throughput(ctx context.Context, c cluster, duration time.Duration, l load, client newClient) (_ float64, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s with %d clients: %w", c.system(), l.clients, err)
		}
	}()
	leader, err := c.leader(ctx)
	if err != nil {
		return 0, err
	}
	connections := make([]connection, l.connections)
	for i := range connections {
		if connections[i], err = c.connect(ctx, leader); err != nil {
			return 0, err
		}
		defer connections[i].close()
	}
	operations := make([]operation, l.clients)
	var opening errgroup.Group
	for i := range operations {
		opening.Go(func() (err error) {
			operations[i], err = client(ctx, connections[i%l.connections], i)
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return 0, err
	}
	return rate(ctx, duration, operations)
}
