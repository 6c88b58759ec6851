package fault

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/jepsen/testbed"
)

var kill = Nemesis{Name: "kill", layer: servers, faults: []fault{
	brief("kill leader", killed(leader)),
	brief("kill minority", killed(minority)),
	brief("kill all", killed(allServers)),
	long("storm of kills on servers", storm(killed(anyServer))),
}}

var pause = Nemesis{Name: "pause", layer: servers, faults: []fault{
	brief("pause leader", frozen(leader)),
	brief("pause minority", frozen(minority)),
	brief("pause all", frozen(allServers)),
	long("storm of pauses", storm(frozen(minority))),
}}

var restart = Nemesis{Name: "restart", layer: servers, faults: []fault{
	brief("rolling restart", rollingRestart),
}}

var snapshot = Nemesis{Name: "snapshot", Needs: testbed.Needs{Snapshots: true}, layer: servers, faults: []fault{
	brief("snapshot install", snapshotInstall),
}}

var agentFaults = Nemesis{Name: "agent", Needs: testbed.Needs{Agents: true}, layer: agents, faults: []fault{
	brief("kill agents", killed(someAgents)),
	long("freeze agents", frozen(someAgents)),
	outage("freeze agents until Down", frozen(someAgents)),
	long("storm of kills on agents", storm(killed(someAgents))),
	brief("kill relay", killed(relay)),
	long("freeze relay", frozen(relay)),
	brief("stop agents", stopped(someAgents)),
}}

var clientFaults = Nemesis{Name: "client", layer: clients, faults: []fault{
	brief("kill clients", killed(someClients)),
	long("freeze clients", frozen(someClients)),
}}

var dispatcherFaults = Nemesis{Name: "dispatcher", Needs: testbed.Needs{Dispatchers: true}, layer: dispatchers, faults: []fault{
	brief("kill dispatcher", killed(dispatcher)),
	long("freeze dispatcher", frozen(dispatcher)),
	brief("stop dispatcher", stopped(dispatcher)),
}}

func dispatcher(s *strike) []*testbed.Node { return s.some(s.Dispatchers, 1) }

func someAgents(s *strike) []*testbed.Node { return s.some(s.Hosts, 1+s.random.IntN(len(s.Hosts)/2)) }

func relay(s *strike) []*testbed.Node { return s.some(s.Hosts[:testbed.RelayCount], 1) }

func someClients(s *strike) []*testbed.Node {
	return s.some(s.Clients, 1+s.random.IntN(len(s.Clients)-1))
}

// storm repeats a fault in short bursts without waiting for health, so that it strikes in the
// middle of elections, restarts and recovery.
func storm(inject func(*strike) error) func(*strike) error {
	const longestBurst = 400 * time.Millisecond
	return func(s *strike) (err error) {
		bursts := int(s.length / longestBurst)
		for range bursts {
			burst := *s
			burst.length = s.upTo(longestBurst)
			err = errors.Join(err, inject(&burst))
			sleep(s.ctx, s.upTo(longestBurst))
		}
		s.note("%d bursts", bursts)
		return err
	}
}

func killed(choose choice) func(*strike) error {
	return func(s *strike) error {
		nodes := s.pick(choose)
		s.kill(nodes)
		s.hold()
		return s.Revive(nodes...)
	}
}

// kill signals all the nodes before it waits for any.
func (s *strike) kill(nodes []*testbed.Node) {
	s.Doom(nodes...)
	for _, node := range nodes {
		node.Signal(syscall.SIGKILL)
	}
	for _, node := range nodes {
		<-node.Exited()
	}
}

func frozen(choose choice) func(*strike) error {
	return func(s *strike) error {
		for _, node := range s.pick(choose) {
			node.Freeze()
			defer node.Thaw()
		}
		s.hold()
		return nil
	}
}

func stopped(choose choice) func(*strike) error {
	return func(s *strike) error {
		nodes := s.pick(choose)
		s.Doom(nodes...)
		for _, node := range nodes {
			node.Stop()
		}
		s.hold()
		return s.Revive(nodes...)
	}
}

// rollingRestart is a hasty operator's: it does not wait for one server to be healthy before it stops the next.
func rollingRestart(s *strike) error {
	return each(s.pick(func(s *strike) []*testbed.Node { return s.some(s.Servers, len(s.Servers)) }), func(server *testbed.Node) error {
		s.Doom(server)
		server.Stop()
		defer sleep(s.ctx, s.length/time.Duration(len(s.Servers)))
		return s.Revive(server)
	})
}

// snapshotInstall keeps a follower down until the log has moved on without it. Half the time it
// is killed once more as it catches up.
func snapshotInstall(s *strike) error {
	const catchUp = 300 * time.Millisecond
	nodes := s.pick(follower)
	before := installs(nodes[0])
	s.kill(nodes)
	s.hold()
	if s.random.IntN(2) == 0 {
		if err := s.Revive(nodes...); err != nil {
			return err
		}
		sleep(s.ctx, s.upTo(catchUp))
		s.kill(nodes)
	}
	err := s.Revive(nodes...)
	sleep(s.ctx, 3*catchUp)
	s.note("snapshots installed: %d", installs(nodes[0])-before)
	return err
}

func installs(server *testbed.Node) int {
	log, _ := os.ReadFile(server.LogFile) // The count is for the report only.
	return bytes.Count(log, []byte("Installed remote snapshot"))
}
