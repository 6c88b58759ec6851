package enroll

import (
	"fmt"
	"net"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/gossip"
)

// The default ports beside ServerPort. They differ so that one machine can be both server and agent.
const (
	ServerGossipPort = "7421"
	AgentGossipPort  = "7422"
	RelayPort        = "7423"
)

// Port is one that a node tells the cluster of, so that it need not be the usual one.
type Port struct {
	// Address is where to listen, and Flag is the flag that can say so.
	Address, Flag string
	chosen        bool
}

// ChoosePort returns the address that a flag gave or, if it gave none, the default port on the
// host of another address.
func ChoosePort(flag, given, defaultPort, beside string) Port {
	if given != "" {
		return Port{WithPort(given, defaultPort), flag, true}
	}
	host, _, _ := net.SplitHostPort(WithPort(beside, defaultPort))
	return Port{net.JoinHostPort(host, defaultPort), flag, false}
}

// Check refuses a chosen address that is in use. Gossip cannot start before enrolment, and a port
// in use should not cost a use of the join token.
func (p Port) Check() error {
	if !p.chosen {
		return nil
	}
	listener, err := Listen(p.Address, p.Flag)
	if err != nil {
		return err
	}
	return listener.Close()
}

// Listen opens the port for TCP.
func (p Port) Listen(log hclog.Logger) (net.Listener, error) {
	return bind(p, log, func(address string) (net.Listener, error) { return Listen(address, p.Flag) })
}

// bind takes any free port in place of a default one that is in use.
func bind[T any](p Port, log hclog.Logger, open func(address string) (T, error)) (T, error) {
	opened, err := open(p.Address)
	if err == nil || p.chosen {
		return opened, err
	}
	log.Warn("the default port is taken, so a free one is used; behind a firewall, choose one with "+p.Flag, "default", p.Address)
	host, _, _ := net.SplitHostPort(p.Address)
	return open(net.JoinHostPort(host, "0"))
}

// GossipName is a node's name in the gossip pool, where servers and agents meet.
func GossipName(role api.Rule_Role, name string) string { return role.String() + "/" + name }

// Gossip starts an enrolled node's gossip. advertise is as for Advertised.
func (n *Node) Gossip(port Port, advertise string, log hclog.Logger) (*gossip.Pool, error) {
	// Gossip carries only IP addresses. A name that does not resolve now must not keep the node down.
	if _, err := net.ResolveUDPAddr("udp", WithPort(advertise, "0")); err != nil {
		log.Warn("gossip will use this machine's own address", "error", err)
		advertise = ""
	}
	return bind(port, log, func(address string) (*gossip.Pool, error) {
		advertised, err := Advertised(advertise, address)
		if err != nil {
			return nil, err
		}
		pool, err := gossip.Start(gossip.Config{
			Name: GossipName(n.Role, n.Name), Listen: address, Advertise: advertised, Key: n.Credentials().GossipKey,
			ProbeInterval: n.GossipInterval, Logger: log.Named("gossip"),
		})
		if err != nil {
			return nil, fmt.Errorf("%w; choose another address with %s", err, port.Flag)
		}
		return pool, nil
	})
}

// GossipSeeds returns the servers as members of the pool.
func GossipSeeds(servers []*nodepb.LinkParent) (seeds []gossip.Member) {
	for _, server := range servers {
		if server.GossipAddress != "" {
			seeds = append(seeds, gossip.Member{Name: GossipName(api.Rule_server, server.Name), Address: server.GossipAddress})
		}
	}
	return seeds
}
