package fault

import (
	"errors"
	"time"

	"github.com/muster-fleet/muster/jepsen/testbed"
)

var hooks = testbed.Needs{Hooks: true}

var disk = Nemesis{Name: "disk", Needs: hooks, layer: servers, faults: []fault{
	brief("full disk on leader", fatal(leader, "full")),
	brief("failing disk on minority", fatal(minority, "failing")),
	brief("stalled disk on leader", ordered(leader, "stalled")),
	brief("stalled disk on minority", ordered(minority, "stalled")),
}}

var power = Nemesis{Name: "power", Needs: hooks, layer: servers, faults: []fault{
	brief("power loss on all", powerLoss),
	long("storm of torn writes", storm(fatal(minority, "torn"))),
	brief("torn write on one", fatal(anyServer, "torn")),
	brief("torn write on all", fatal(allServers, "torn")),
}}

var clock = Nemesis{Name: "clock", Needs: hooks, layer: clocks, faults: []fault{
	brief("leader's clock an hour ahead", ordered(leader, "clock=1h")),
	brief("leader's clock an hour behind", ordered(leader, "clock=-1h")),
	brief("minority's clock a year ahead", ordered(minority, "clock=8760h")),
}}

// under gives the servers' hooks a word for as long as do takes.
func (s *strike) under(word string, servers []*testbed.Node, do func()) error {
	err := each(servers, func(server *testbed.Node) error { return s.Order(server, word) })
	do()
	return errors.Join(err, each(servers, func(server *testbed.Node) error { return s.Countermand(server, word) }))
}

func ordered(choose choice, word string) func(*strike) error {
	return func(s *strike) error { return s.under(word, s.pick(choose), s.hold) }
}

// fatal is for the words that end a server at its next write.
func fatal(choose choice, word string) func(*strike) error {
	return func(s *strike) error {
		servers := s.pick(choose)
		s.Doom(servers...)
		err := s.under(word, servers, func() {
			s.hold()
			for _, server := range servers {
				if server.Running() {
					s.note("%s outlived it", server.Name)
				}
			}
			s.kill(servers)
		})
		return errors.Join(err, s.Revive(servers...))
	}
}

// powerLoss slows the disks first, so that the cut finds writes that are not synced yet.
func powerLoss(s *strike) error {
	servers := s.pick(allServers)
	err := s.under("slow=20ms", servers, func() {
		sleep(s.ctx, 300*time.Millisecond)
		s.kill(servers)
	})
	sleep(s.ctx, s.length/4)
	return errors.Join(err, s.Revive(servers...))
}
