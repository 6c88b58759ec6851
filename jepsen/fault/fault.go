// Package fault breaks a test bed and heals it again, on a schedule that a seed fixes.
package fault

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/jepsen/testbed"
)

// Nemesis is a family of faults.
type Nemesis struct {
	Name   string
	Needs  testbed.Needs
	layer  layer
	faults []fault
}

// layer is what a nemesis acts on. Faults of different layers can strike at the same time.
type layer int

const (
	servers layer = iota
	links
	clocks
	agents
	clients
	dispatchers
)

// fault is named by its place and effect. It heals what it broke before it returns.
type fault struct {
	name   string
	inject func(*strike) error
	// extra is how much longer it lasts than its episode says.
	extra time.Duration
}

func brief(name string, inject func(*strike) error) fault { return fault{name, inject, 0} }

// long outlasts most leases, and the heartbeats that an agent may miss.
func long(name string, inject func(*strike) error) fault { return fault{name, inject, 2 * time.Second} }

// outage lasts until gossip has given up on the absent.
func outage(name string, inject func(*strike) error) fault {
	return fault{name, inject, 10 * time.Second}
}

// All lists the nemeses.
var All = []Nemesis{kill, pause, partition, slow, disk, power, clock, restart, snapshot, agentFaults, clientFaults, dispatcherFaults}

// strike is one injection of a fault.
type strike struct {
	*testbed.Bed
	ctx    context.Context
	random *rand.Rand
	leader *testbed.Node
	length time.Duration
	notes  []string
}

// choice picks the nodes that a fault strikes.
type choice func(*strike) []*testbed.Node

func leader(s *strike) []*testbed.Node { return []*testbed.Node{s.leader} }

func follower(s *strike) []*testbed.Node { return s.ranked()[1:2] }

func minority(s *strike) []*testbed.Node { return s.some(s.Servers, len(s.Servers)/2) }

func anyServer(s *strike) []*testbed.Node { return s.some(s.Servers, 1) }

func allServers(s *strike) []*testbed.Node { return s.Servers }

// ranked returns the leader, and then the followers in a random order.
func (s *strike) ranked() []*testbed.Node {
	followers := without(s.Servers, leader(s))
	return append(leader(s), s.some(followers, len(followers))...)
}

func (s *strike) some(nodes []*testbed.Node, count int) []*testbed.Node {
	nodes = slices.Clone(nodes)
	s.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes[:count]
}

// pick makes a choice, and notes it for the report.
func (s *strike) pick(choose choice) []*testbed.Node {
	nodes := choose(s)
	s.Strike(nodes...)
	s.note("%s", list(nodes))
	return nodes
}

func (s *strike) note(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

func (s *strike) upTo(most time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(most)))
}

// hold lets the fault act for its time.
func (s *strike) hold() { sleep(s.ctx, s.length) }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func each(nodes []*testbed.Node, do func(*testbed.Node) error) (err error) {
	for _, node := range nodes {
		err = errors.Join(err, do(node))
	}
	return err
}

func without(nodes, others []*testbed.Node) []*testbed.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *testbed.Node) bool { return slices.Contains(others, node) })
}

func list(nodes []*testbed.Node) string { return strings.Join(testbed.Names(nodes), " ") }
