// Package testbed is the system under test: servers, agents and client processes, with the handles
// that faults pull. Everything that it writes goes into the working folder.
package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/jepsen/network"
)

// ClusterDir holds the nodes' folders and logs.
const ClusterDir = "cluster"

// Node is one process.
type Node = devcluster.Node

// Needs is what a workload or a fault asks of the bed.
type Needs struct {
	// Network gives each process a namespace.
	Network bool
	// Hooks asks for a binary built with the tag chaos, and turns them on.
	Hooks bool
	// Agents starts agents, some of which are relays.
	Agents bool
	// Snapshots makes servers compact their logs about every second.
	Snapshots bool
	// Dispatchers makes a pool, and starts its dispatchers.
	Dispatchers bool
}

// And returns what meets both needs.
func (n Needs) And(other Needs) Needs {
	return Needs{n.Network || other.Network, n.Hooks || other.Hooks, n.Agents || other.Agents, n.Snapshots || other.Snapshots, n.Dispatchers || other.Dispatchers}
}

// HostNames are those of the agents, in order.
var HostNames = numbered("host", 6)

// RelayCount is how many of the first agents are relays.
const RelayCount = 2

const snapshotEntries = 64

// Bed is a running cluster with its clients.
type Bed struct {
	*devcluster.Cluster
	// Clients has one process for each server.
	Clients []*Node
	// Dispatchers serve Pool, whose workers a workload may start at its addresses.
	Dispatchers []*Node
	Pool        *api.PoolSpec
	// Network is nil unless it was asked for.
	Network *network.Network

	places       map[string]devcluster.Placement
	reservations []io.Closer

	mu      sync.Mutex
	doomed  map[*Node]bool
	struck  map[*Node]bool
	crashes []string
	orders  map[*Node][]string
}

// Start returns once the cluster is healthy. The clients are not started yet.
func Start(ctx context.Context, binary string, servers int, needs Needs) (*Bed, error) {
	b := &Bed{places: map[string]devcluster.Placement{}, struck: map[*Node]bool{}, doomed: map[*Node]bool{}, orders: map[*Node][]string{}}
	if err := b.place(servers, needs); err != nil {
		return nil, err
	}
	options := devcluster.Options{
		Binary: binary, Dir: ClusterDir, Servers: servers,
		Place: func(name string) devcluster.Placement { return b.places[name] },
	}
	if needs.Snapshots {
		options.ServerArgs = []string{"--snapshot-entries", strconv.Itoa(snapshotEntries)}
	}
	var err error
	if b.Cluster, err = devcluster.Start(ctx, options); err != nil {
		return nil, err
	}
	if needs.Agents {
		err = b.startAgents(ctx)
	}
	if needs.Dispatchers && err == nil {
		err = b.startDispatchers(ctx, binary)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bed) place(servers int, needs Needs) (err error) {
	names := slices.Concat(numbered("server", servers), numbered("client", servers))
	if needs.Agents {
		names = append(names, HostNames...)
	}
	if needs.Dispatchers {
		names = append(names, dispatcherNames...)
	}
	if needs.Network {
		if b.Network, err = network.New(); err != nil {
			return err
		}
	}
	for _, name := range names {
		var place devcluster.Placement
		if needs.Network {
			if place.IP, place.Wrapper, err = b.Network.Add(name); err != nil {
				return err
			}
		}
		if needs.Hooks {
			place.Env = []string{"MUSTER_CHAOS=" + controlFile(name)}
		}
		b.places[name] = place
	}
	return nil
}

// reserve returns a free address at an IP, or with none, on loopback.
func (b *Bed) reserve(ip string) (string, error) {
	port, reservation, err := devcluster.ReservePort()
	if err != nil {
		return "", err
	}
	b.reservations = append(b.reservations, reservation)
	return net.JoinHostPort(cmp.Or(ip, "127.0.0.1"), port), nil
}

func (b *Bed) startAgents(ctx context.Context) error {
	for _, name := range HostNames[:RelayCount] {
		address, err := b.reserve(b.places[name].IP)
		if err != nil {
			return err
		}
		if _, err := b.AddHosts(ctx, 1, "--relay", "--relay-listen", address); err != nil {
			return err
		}
	}
	_, err := b.AddHosts(ctx, len(HostNames)-RelayCount)
	return err
}

// StartClients starts one process for each server. command returns the arguments of each.
func (b *Bed) StartClients(command func(name string, server *Node) []string) error {
	for i, name := range numbered("client", len(b.Servers)) {
		node := &Node{Name: name, LogFile: b.Path(name + ".log"), Argv: slices.Concat(b.places[name].Wrapper, command(name, b.Servers[i]))}
		b.Clients = append(b.Clients, node)
		if err := node.Start(); err != nil {
			return err
		}
	}
	return nil
}

// StopClients asks the clients to finish, and waits until they have.
func (b *Bed) StopClients() {
	b.noteCrashes()
	b.Doom(b.Clients...)
	var stopping sync.WaitGroup
	for _, node := range b.Clients {
		stopping.Go(node.Stop)
	}
	stopping.Wait()
	b.Clients = nil
}

// All returns every process.
func (b *Bed) All() []*Node { return slices.Concat(b.Nodes(), b.Clients, b.Dispatchers) }

// Strike notes that a fault is aimed at the nodes.
func (b *Bed) Strike(nodes ...*Node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, node := range nodes {
		b.struck[node] = true
	}
}

// Spared reports whether no fault has been aimed at a node.
func (b *Bed) Spared(node *Node) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.struck[node]
}

// Doom says that the nodes are about to end, so that this does not count as a crash.
func (b *Bed) Doom(nodes ...*Node) {
	b.noteCrashes()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, node := range nodes {
		b.doomed[node] = true
	}
}

// Revive starts those of the nodes that are not running.
func (b *Bed) Revive(nodes ...*Node) (err error) {
	b.noteCrashes()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, node := range nodes {
		if !node.Running() {
			err = errors.Join(err, node.Start())
		}
		delete(b.doomed, node)
	}
	return err
}

// Crashes describes each end of a process that no fault had called for.
func (b *Bed) Crashes() []string {
	b.noteCrashes()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.crashes)
}

func (b *Bed) noteCrashes() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, node := range b.All() {
		if !node.Running() && !b.doomed[node] {
			b.doomed[node] = true
			b.crashes = append(b.crashes, fmt.Sprintf("%s exited by itself:\n%s", node.Name, node.LogTail(3)))
		}
	}
}

// Close kills every process.
func (b *Bed) Close() {
	for _, node := range slices.Concat(b.Clients, b.Dispatchers) {
		node.Kill()
	}
	b.Kill()
	for _, reservation := range b.reservations {
		reservation.Close()
	}
}

// Tidy removes the nodes' data and credentials, and keeps their logs.
func Tidy() error {
	entries, err := os.ReadDir(ClusterDir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".log" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(ClusterDir, entry.Name())))
		}
	}
	return err
}

// Names returns the names of the nodes.
func Names(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}

func numbered(role string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", role, i+1)
	}
	return names
}
