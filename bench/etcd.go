package main

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// etcdCluster has etcd's defaults, and TLS. It checks no token, which spares it some work.
type etcdCluster struct {
	*processes
	credentials
}

func startEtcd(ctx context.Context, b *bench) (cluster, error) {
	binary := filepath.Join(b.bin, "etcd")
	if err := b.need(etcd, binary); err != nil {
		return nil, err
	}
	p, ports, err := newProcesses(b.folder("etcd"), clusterSize, 3)
	if err != nil {
		return nil, err
	}
	c := etcdCluster{processes: p}
	if c.credentials, err = newCredentials(p.dir); err != nil {
		return nil, err
	}
	peerURL := func(i int) string { return "https://" + net.JoinHostPort(loopback, ports[i][1]) }
	var members []string
	for i, node := range p.nodes {
		members = append(members, node.Name+"="+peerURL(i))
	}
	for i, node := range p.nodes {
		node.Argv = []string{
			binary, "--name", node.Name, "--data-dir", node.DataDir, "--initial-cluster", strings.Join(members, ","),
			"--listen-client-urls", "https://" + node.Address, "--advertise-client-urls", "https://" + node.Address,
			"--listen-peer-urls", peerURL(i), "--initial-advertise-peer-urls", peerURL(i),
			// A port of its own for HTTP lets gRPC use its fast server, as Muster's does.
			"--listen-client-http-urls", "https://" + net.JoinHostPort(loopback, ports[i][2]),
			"--cert-file", c.certFile, "--key-file", c.bothFile,
			"--peer-cert-file", c.certFile, "--peer-key-file", c.bothFile, "--peer-trusted-ca-file", c.certFile, "--peer-client-cert-auth",
		}
	}
	return launch(ctx, c)
}

func (etcdCluster) system() string { return etcd }

func (c etcdCluster) open(to ...*devcluster.Node) (*clientv3.Client, error) {
	config := clientv3.Config{TLS: c.client, Logger: zap.NewNop()}
	for _, node := range to {
		config.Endpoints = append(config.Endpoints, "https://"+node.Address)
	}
	return clientv3.New(config)
}

func (c etcdCluster) leader(ctx context.Context) (leader *devcluster.Node, err error) {
	opened, err := c.open(c.nodes...)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	err = await(ctx, 50*time.Millisecond, func() error {
		leader = nil
		for i, endpoint := range opened.Endpoints() {
			status, err := opened.Status(ctx, endpoint)
			if err != nil {
				return err
			}
			if status.Leader == status.Header.MemberId {
				leader = c.nodes[i]
			}
		}
		if leader == nil {
			return errors.New("etcd has no leader")
		}
		return nil
	})
	return leader, err
}

func (c etcdCluster) connect(_ context.Context, to ...*devcluster.Node) (connection, error) {
	opened, err := c.open(to...)
	return etcdConnection{opened}, err
}

type etcdConnection struct{ *clientv3.Client }

func (c etcdConnection) close() { c.Close() }

func (c etcdConnection) locker(ctx context.Context, name string) (operation, error) {
	session, err := concurrency.NewSession(c.Client, concurrency.WithTTL(leaseSeconds), concurrency.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	mutex := concurrency.NewMutex(session, name)
	return func(ctx context.Context) error {
		if err := mutex.Lock(ctx); err != nil {
			return err
		}
		return mutex.Unlock(ctx)
	}, nil
}

func (c etcdConnection) writer(context.Context) (operation, error) {
	return func(ctx context.Context) error {
		_, err := c.Put(ctx, "write", "")
		return err
	}, nil
}
