// Package server wires one peer: its data folder, its port, its replica, its services, and the
// controller that it runs while it leads.
package server

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/gossip"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/raftstore"
	"github.com/muster-fleet/muster/server/controller"
	"github.com/muster-fleet/muster/server/controller/alerts"
	"github.com/muster-fleet/muster/server/netconf"
	"github.com/muster-fleet/muster/server/port"
	"github.com/muster-fleet/muster/server/replica"
	"github.com/muster-fleet/muster/server/rpc"
	"github.com/muster-fleet/muster/server/service"
)

// Config is the flags of `muster server`.
type Config struct {
	// Init founds a new cluster; Invitation joins one. A restart needs neither.
	Init       bool
	Invitation enroll.Invitation

	Listen, Advertise string
	GossipListen      string
	NetconfListen     string
	// Heartbeat and DisconnectedLimit are as in liveness.Config.
	Heartbeat, DisconnectedLimit time.Duration
	ElectionTimeout              time.Duration
	SnapshotEntries              uint64
	Log                          hclog.Logger
	// Started is called once the folder belongs to a cluster and the ports are open.
	Started func() error
}

// peer is a running server.
type peer struct {
	Config
	node    *enroll.Node
	address string
	// gossipAddress and netconfAddress are published with address.
	gossipAddress, netconfAddress string
	netconf                       *netconf.Server
	replica                       *replica.Replica
	rpc                           *rpc.Server
	notifier                      alerts.Notifier
	gossip                        *gossip.Pool
	hub                           *fanout.Hub
	// tasks run for as long as the server does, and loops while it leads.
	tasks []func(context.Context) error
	loops []controller.Loop
}

// Run serves from an open data folder until ctx ends, and then hands leadership over and stops.
func Run(ctx context.Context, node *enroll.Node, config Config) (err error) {
	p := &peer{Config: config, node: node}
	if err := p.checkMode(); err != nil {
		return err
	}
	// Ports come before enrolment, so that one in use leaves the folder and the token as they were.
	listener, err := enroll.Listen(enroll.WithPort(config.Listen, enroll.ServerPort), "--listen")
	if err != nil {
		return err
	}
	defer listener.Close()
	if p.address, err = enroll.Advertised(config.Advertise, listener.Addr().String()); err != nil {
		return err
	}
	if err := p.checkHostSettings(); err != nil {
		return err
	}
	ssh, err := p.listenForNetconf()
	if err != nil {
		return err
	}
	defer ssh.Close()
	if err := p.enrol(ctx); err != nil {
		return err
	}

	ports := port.Split(listener, node.TLS, p.Log)
	p.replica, err = replica.Open(raftstore.Config{
		ID: node.ID, Address: p.address, Dir: filepath.Join(node.Dir, "raft"), Network: ports.Raft,
		Logger: p.Log, ElectionTimeout: config.ElectionTimeout, SnapshotEntries: config.SnapshotEntries,
	})
	if err != nil {
		return fmt.Errorf("open the log in %s: %w", node.Dir, err)
	}
	defer func() { err = errors.Join(err, p.replica.Close()) }()

	if err := p.wire(); err != nil {
		return err
	}
	defer p.gossip.Close()
	if err := p.rpc.Start(ports.GRPC, ports.HTTP); err != nil {
		return err
	}
	p.netconf.Start(ssh)
	if err := config.Started(); err != nil {
		return err
	}
	p.Log.Info("serving", "name", node.Name, "address", p.address, "netconf", p.netconfAddress, "cluster", node.Credentials().Cluster)
	return p.serve(ctx)
}

// wire registers every service, task and loop.
func (p *peer) wire() error {
	core := &service.Core{Replica: p.replica, Self: p.node.Identity, Log: p.Log}
	p.rpc = rpc.New(core, p.node.TLS)
	if err := p.wireHosts(core); err != nil {
		return err
	}
	api.RegisterAccessServer(p.rpc, service.Access{Core: core})
	api.RegisterClusterServer(p.rpc, service.Cluster{Core: core})
	api.RegisterConfigsServer(p.rpc, service.Configs{Core: core})
	api.RegisterSchemasServer(p.rpc, service.StoreSchemas{Core: core})
	p.loops = append(p.loops, core.Schemas.Lead)
	api.RegisterEventsServer(p.rpc, service.Events{Core: core})
	api.RegisterLocksServer(p.rpc, service.Locks{Core: core})
	api.RegisterPoolsServer(p.rpc, service.Pools{Core: core})
	api.RegisterRoutersServer(p.rpc, &service.Routers{Core: core})
	api.RegisterWorkflowsServer(p.rpc, service.Workflows{Core: core})
	api.RegisterAlertsServer(p.rpc, service.Alerts{Core: core, Notifier: &p.notifier})
	p.loops = append(p.loops, p.notifier.Lead)
	api.RegisterOutputsServer(p.rpc, service.Outputs{Core: core})
	p.wireRuns(core)
	p.wireNetconf(core)
	nodepb.RegisterMembershipServer(p.rpc, service.Membership{Core: core})
	p.tasks = append(p.tasks, p.takeSeat, p.rememberServers, paceCollector)
	return p.wireFiles(core)
}

// serve runs the tasks and the controller until ctx ends or something fails for good.
func (p *peer) serve(ctx context.Context) (err error) {
	work, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	failed := make(chan error, len(p.tasks))
	for _, task := range p.tasks {
		running.Go(func() {
			if err := task(work); err != nil {
				failed <- err
			}
		})
	}
	running.Go(func() { controller.Run(work, p.replica, p.hub, p.Log, p.loops...) })

	select {
	case err = <-failed:
	case err = <-p.replica.Failed():
	case <-ctx.Done():
		p.handOver()
	}
	p.netconf.Stop()
	p.hub.Close()
	p.rpc.Stop()
	stop()
	running.Wait()
	return err
}

// handOver comes first in a planned stop, while this server can still forward the calls that it has.
func (p *peer) handOver() {
	if leadership, _ := p.replica.Leadership(); !leadership.Leading || len(p.replica.View().Access.Servers()) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), limits.LeaderWait)
	defer cancel()
	if err := p.replica.Transfer(ctx, ""); err != nil {
		p.Log.Warn("stopping without handing leadership over", "error", err)
	}
}
