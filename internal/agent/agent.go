// Package agent is the role that runs on every host. It joins the host to the tree and to gossip,
// and hands the orders that arrive to package steps.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/agent/steps"
	"github.com/muster-fleet/muster/internal/enroll"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/version"
)

// Config is the flags of `muster agent`.
type Config struct {
	Invitation enroll.Invitation
	// Listen and Advertise are for gossip.
	Listen, Advertise string
	// Labels are each key=value.
	Labels  []string
	WorkDir string
	// RebootCommand is shell text, and BootIDFile changes when the host has rebooted.
	RebootCommand, BootIDFile string

	Relay                       bool
	RelayListen, RelayAdvertise string

	Log hclog.Logger
	// Started is called once the folder belongs to a cluster and the ports are open.
	Started func() error
}

// Run serves from an open data folder until ctx ends or a step asks for a restart, and then says goodbye.
func Run(ctx context.Context, node *enroll.Node, config Config) error {
	labels, err := selector.ParseLabels(config.Labels)
	if err = cmp.Or(err, selector.CheckName(node.Name)); err != nil {
		return api.Errorf(api.Error_invalid, "%v", err)
	}
	facts := &statepb.HostFacts{Version: version.Version, Platform: runtime.GOOS + "/" + runtime.GOARCH, Labels: selector.FormatLabels(labels)}

	config.WorkDir = cmp.Or(config.WorkDir, filepath.Join(node.Dir, "work"))
	if err := os.MkdirAll(config.WorkDir, 0o755); err != nil {
		return fmt.Errorf("--work-dir: %w", err)
	}

	// Ports come before enrolment, so that one in use leaves the folder and the token as they were.
	port := enroll.ChoosePort("--listen", config.Listen, enroll.AgentGossipPort, "")
	if _, err := enroll.Advertised(config.Advertise, port.Address); err != nil {
		return err
	}
	if err := port.Check(); err != nil {
		return err
	}
	var children net.Listener
	if config.Relay {
		if children, err = enroll.ChoosePort("--relay-listen", config.RelayListen, enroll.RelayPort, port.Address).Listen(config.Log); err != nil {
			return err
		}
		defer children.Close()
	}
	if err := node.Join(ctx, config.Invitation, config.Log); err != nil {
		return err
	}

	pool, err := node.Gossip(port, cmp.Or(config.Advertise, towards(node.Credentials().Servers, port)), config.Log)
	if err != nil {
		return err
	}
	defer pool.Close()
	facts.GossipAddress = pool.Self().Address

	linkConfig := fanout.LinkConfig{
		Name: node.Name, Facts: facts, Secret: node.Credentials().Secret, Servers: node.Credentials().Servers,
		TLS: node.TLS, Logger: config.Log,
		Learn: func(servers []*nodepb.LinkParent) {
			pool.SetSeeds(enroll.GossipSeeds(servers))
			if err := node.SetServers(fanout.Addresses(servers)); err != nil {
				config.Log.Warn("cannot save the list of servers", "error", err)
			}
		},
	}
	if config.Relay {
		host, _, _ := net.SplitHostPort(facts.GossipAddress)
		if facts.RelayAddress, err = enroll.Advertised(cmp.Or(config.RelayAdvertise, host), children.Addr().String()); err != nil {
			return err
		}
		linkConfig.Relay = new(fanout.Relay)
	}
	link := fanout.NewLink(linkConfig)

	program, err := ownProgram()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	runner, err := steps.Open(steps.Config{
		Host: node.Name, Dir: filepath.Join(node.Dir, "steps"), WorkDir: config.WorkDir, Logger: config.Log,
		Report: func(report []byte) { link.Report(report) }, Parent: link,
		RebootCommand: config.RebootCommand, BootIDFile: config.BootIDFile,
		Executable: program, Restart: func() { stop(&RestartError{program}) },
	})
	if err != nil {
		return err
	}
	defer runner.Close()
	if config.Relay {
		cache, err := filestore.Open(filepath.Join(node.Dir, "files"))
		if err != nil {
			return err
		}
		files := &filestore.Relay{Cache: cache, Parent: link}
		go files.Run(ctx, config.Log)
		server := linkConfig.Relay.Server(node.TLS)
		nodepb.RegisterTransferServer(server, files)
		go server.Serve(children) //nolint:errcheck // It returns only when stopped.
		defer server.Stop()
	}
	if err := config.Started(); err != nil {
		return err
	}
	defer time.AfterFunc(startupTime, shedStartup).Stop()
	config.Log.Info("running", "name", node.Name, "gossip", facts.GossipAddress, "cluster", node.Credentials().Cluster)
	if err := link.Run(ctx, runner); err != nil {
		return fmt.Errorf("the cluster refuses this agent: %w", err)
	}
	if restart, ok := errors.AsType[*RestartError](context.Cause(ctx)); ok {
		return restart
	}
	return nil
}

// towards returns the address of the interface that leads to the servers, of the many that a host
// may have, if the agent listens on all of them.
func towards(servers []string, port enroll.Port) string {
	if host, _, _ := net.SplitHostPort(port.Address); host != "" && !net.ParseIP(host).IsUnspecified() {
		return ""
	}
	for _, server := range servers {
		// Connecting a UDP socket looks up the route, and sends nothing.
		if conn, err := net.Dial("udp", server); err == nil {
			conn.Close()
			if ip := conn.LocalAddr().(*net.UDPAddr).IP; !ip.IsLoopback() {
				return ip.String()
			}
		}
	}
	return ""
}
