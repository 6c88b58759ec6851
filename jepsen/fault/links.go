package fault

import (
	"errors"
	"slices"
	"time"

	"github.com/muster-fleet/muster/jepsen/network"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

var namespaces = testbed.Needs{Network: true}

var partition = Nemesis{Name: "partition", Needs: namespaces, layer: links, faults: []fault{
	brief("leader alone", split(leader)),
	long("halves", split(minority)),
	outage("halves until hosts are Down", split(minority)),
	long("storm of splits", storm(split(minority))),
	brief("bridge", bridge),
	brief("one-way: leader is deaf", oneWay(func(rest, side []*testbed.Node) cut { return cut{rest, side} })),
	brief("one-way: leader is mute", oneWay(func(rest, side []*testbed.Node) cut { return cut{side, rest} })),
}}

var slow = Nemesis{Name: "slow", Needs: namespaces, layer: links, faults: []fault{
	brief("slow links to all servers", degraded(allServers, network.Link{Delay: 20 * time.Millisecond, Jitter: 30 * time.Millisecond})),
	brief("very slow link to leader", degraded(leader, network.Link{Delay: 150 * time.Millisecond, Jitter: 200 * time.Millisecond})),
	brief("lossy links to all servers", degraded(allServers, network.Link{Jitter: 2 * time.Millisecond, Loss: 0.1})),
}}

// cut stops packets in one direction.
type cut struct{ from, to []*testbed.Node }

func (s *strike) sever(cuts ...cut) (err error) {
	for _, c := range cuts {
		err = errors.Join(err, s.Network.Cut(testbed.Names(c.from), testbed.Names(c.to)))
	}
	s.hold()
	return errors.Join(err, s.Network.Mend())
}

// side returns some servers with their share of the clients and agents, and everybody else.
// Clients that still reach a deposed leader are the ones that could be told something stale.
func (s *strike) side(choose choice) (side, rest []*testbed.Node) {
	side = slices.Clone(choose(s))
	for _, group := range [][]*testbed.Node{s.Clients, s.Hosts, s.Dispatchers} {
		for i, node := range group {
			if slices.Contains(side, s.Servers[i%len(s.Servers)]) {
				side = append(side, node)
			}
		}
	}
	s.Strike(side...)
	s.note("%s", list(side))
	return side, without(s.All(), side)
}

func split(choose choice) func(*strike) error {
	return func(s *strike) error {
		side, rest := s.side(choose)
		return s.sever(cut{side, rest}, cut{rest, side})
	}
}

func oneWay(direction func(rest, side []*testbed.Node) cut) func(*strike) error {
	return func(s *strike) error {
		side, rest := s.side(leader)
		return s.sever(direction(rest, side))
	}
}

// bridge leaves one follower in touch with two groups of servers that cannot reach each other.
func bridge(s *strike) error {
	servers := s.ranked()
	middle := len(servers) / 2
	left, right := servers[:middle], servers[middle+1:]
	s.note("%s | %s | %s", list(left), servers[middle].Name, list(right))
	return s.sever(cut{left, right}, cut{right, left})
}

func degraded(choose choice, link network.Link) func(*strike) error {
	return func(s *strike) error {
		delayedBefore, lostBefore := s.Network.Degraded()
		restore, err := s.Network.Degrade(testbed.Names(s.pick(choose)), link)
		if err != nil {
			return err
		}
		s.hold()
		delayed, lost := s.Network.Degraded()
		s.note("%d packets delayed, %d lost", delayed-delayedBefore, lost-lostBefore)
		return restore()
	}
}
