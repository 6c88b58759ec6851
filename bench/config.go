package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/go-zookeeper/zk"
)

const valueBytes = 256

// keyValues is a connection that can write and linearizably read one key.
type keyValues interface {
	put(ctx context.Context, key, value string) error
	get(ctx context.Context, key string) (string, error)
}

// freshValue differs each time, since Muster makes no revision of a write that changes nothing.
func freshValue() string { return fmt.Sprintf("%0*d", valueBytes, rand.Uint64()) }

func ownKeyWriter(_ context.Context, conn connection, number int) (operation, error) {
	key := fmt.Sprint("/key-", number)
	return func(ctx context.Context) error { return conn.(keyValues).put(ctx, key, freshValue()) }, nil
}

func ownKeyReader(ctx context.Context, conn connection, number int) (operation, error) {
	key, want := fmt.Sprint("/key-", number), freshValue()
	return func(ctx context.Context) error {
		got, err := conn.(keyValues).get(ctx, key)
		if err == nil && got != want {
			err = fmt.Errorf("%s reads %q", key, got)
		}
		return err
	}, conn.(keyValues).put(ctx, key, want)
}

// config measures the datastores beside key-value stores, and then a large one beside a small one.
func config(ctx context.Context, b *bench) error {
	return errors.Join(configRates(ctx, b), configScale(ctx, b))
}

func configRates(ctx context.Context, b *bench) error {
	const writes, reads = "256-byte writes, 64 clients on 64 connections", "linearizable reads, 64 clients on 64 connections"
	if !b.wants(writes) && !b.wants(reads) {
		return nil
	}
	clusters, kill, err := startAll(ctx, b, startMuster, startEtcd, startZooKeeper)
	if err != nil {
		return err
	}
	defer kill()
	measure := func(name string, client newClient, targets map[string]float64) error {
		if !b.wants(name) {
			return nil
		}
		r := b.add(row{name: name, unit: "/s", targets: targets})
		return interleave(b, clusters, func(c cluster) error {
			if c.system() != muster && targets[c.system()] == 0 {
				return nil
			}
			// A JVM compiles its hot paths only after it has run them for a while.
			if c.system() == zookeeper && r.samples[zookeeper] == nil {
				if _, err := throughput(ctx, c, 8*b.duration, load{64, 64}, client); err != nil {
					return err
				}
			}
			perSecond, err := throughput(ctx, c, b.duration, load{64, 64}, client)
			r.record(c.system(), perSecond)
			return err
		})
	}
	// ZooKeeper has no linearizable read.
	return errors.Join(
		measure(writes, ownKeyWriter, map[string]float64{etcd: 2.5, zookeeper: 1.2}),
		measure(reads, ownKeyReader, map[string]float64{etcd: 2}),
	)
}

func (c musterConnection) put(ctx context.Context, key, value string) error {
	_, err := c.Config("bench").Set(ctx, key, value)
	return err
}

func (c musterConnection) get(ctx context.Context, key string) (value string, err error) {
	_, err = c.Config("bench").Get(ctx, key, &value)
	return value, err
}

func (c etcdConnection) put(ctx context.Context, key, value string) error {
	_, err := c.Put(ctx, key, value)
	return err
}

func (c etcdConnection) get(ctx context.Context, key string) (string, error) {
	response, err := c.Get(ctx, key)
	if err != nil || len(response.Kvs) == 0 {
		return "", err
	}
	return string(response.Kvs[0].Value), nil
}

func (c zookeeperConnection) put(_ context.Context, key, value string) error {
	_, err := c.Set(key, []byte(value), -1)
	if errors.Is(err, zk.ErrNoNode) {
		_, err = c.Create(key, []byte(value), 0, zk.WorldACL(zk.PermAll))
	}
	return err
}

func (zookeeperConnection) get(context.Context, string) (string, error) {
	return "", errors.ErrUnsupported
}
