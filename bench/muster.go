package main

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// startFleet starts Muster with its defaults: three servers, and some agents.
func startFleet(ctx context.Context, b *bench, hosts int) (*devcluster.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return devcluster.Start(ctx, devcluster.Options{
		Binary: filepath.Join(b.bin, "muster"), Dir: b.folder("muster"), Servers: clusterSize, Hosts: hosts,
	})
}

type musterCluster struct{ *devcluster.Cluster }

func startMuster(ctx context.Context, b *bench) (cluster, error) {
	fleet, err := startFleet(ctx, b, 0)
	return musterCluster{fleet}, err
}

func (musterCluster) system() string                { return muster }
func (c musterCluster) servers() []*devcluster.Node { return c.Servers }
func (c musterCluster) kill()                       { c.Kill() }

func (c musterCluster) leader(ctx context.Context) (*devcluster.Node, error) { return c.Leader(ctx) }

func (c musterCluster) connect(ctx context.Context, _ ...*devcluster.Node) (connection, error) {
	opened, err := client.Open(ctx, client.FromContext(c.Context))
	return musterConnection{opened}, err
}

type musterConnection struct{ *client.Client }

func (c musterConnection) close() { c.Close() }

func (c musterConnection) session(ctx context.Context) (*client.Session, error) {
	return c.NewSession(ctx, client.TTL(leaseSeconds*time.Second))
}

func (c musterConnection) locker(ctx context.Context, name string) (operation, error) {
	session, err := c.session(ctx)
	return func(ctx context.Context) error { return lockAndUnlock(ctx, session, name) }, err
}

// writer makes two writes where its peers make one.
func (c musterConnection) writer(ctx context.Context) (operation, error) {
	session, err := c.session(ctx)
	var count atomic.Int64
	return func(ctx context.Context) error {
		return lockAndUnlock(ctx, session, fmt.Sprint("write-", count.Add(1)))
	}, err
}

func lockAndUnlock(ctx context.Context, session *client.Session, name string) error {
	lock, err := session.Lock(ctx, name)
	if err != nil {
		return err
	}
	return lock.Unlock(ctx)
}
