package placement

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
)

// fleet has the servers s1, s2 and s3, and the server s4, which is not attached.
type fleet struct {
	*fsm.State
	t  *testing.T
	tx *txn.Tx
}

func newFleet(t *testing.T) fleet {
	f := fleet{fsm.New(), t, &txn.Tx{Wall: time.Now()}}
	commands := []*statepb.AccessCommand{{Op: &statepb.AccessCommand_CreateToken{CreateToken: &statepb.Token{Role: api.Rule_server}}}}
	for _, name := range []string{"s1", "s2", "s3", "s4"} {
		node := &statepb.Node{Role: api.Rule_server, Name: name, Id: name, Address: name}
		commands = append(commands, &statepb.AccessCommand{Op: &statepb.AccessCommand_Enrol{Enrol: &statepb.Enrolment{Node: node}}})
	}
	for _, command := range commands {
		if _, err := f.Access.Apply(f.tx, command); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

func (f fleet) layout() *Layout {
	return Survey(f.State, func(server string) bool { return server != "s4" })
}

func (f fleet) observe(name string, event api.HostTransition_Event, attachment *statepb.HostAttachment) {
	record, _ := f.Hosts.Get(name)
	if !f.Hosts.Observe(f.tx, &statepb.HostObservation{Name: name, From: record.GetStatus(), Event: event, Attachment: attachment}) {
		f.t.Fatalf("%s refused %s", record, event)
	}
}

// attach brings a host Up under s1. One whose name starts with r is a relay.
func (f fleet) attach(name string) {
	attachment := &statepb.HostAttachment{Parent: &statepb.HostParent{Name: "s1"}, Facts: &statepb.HostFacts{}}
	if name[0] == 'r' {
		attachment.Facts.RelayAddress = name
	}
	f.observe(name, api.HostTransition_AgentConnected, attachment)
	f.observe(name, api.HostTransition_Ready, nil)
}

func (f fleet) attachMany(n int) {
	for i := range n {
		f.attach(fmt.Sprint("h", i))
	}
}

func (f fleet) carryOut(plan []*statepb.HostObservation) {
	for _, move := range plan {
		f.Hosts.Observe(f.tx, move)
		f.observe(move.Name, api.HostTransition_RebalanceCompleted, &statepb.HostAttachment{Parent: move.MovingTo})
		f.observe(move.Name, api.HostTransition_Ready, nil)
	}
}

func (f fleet) drift() {
	for range 100 {
		plan := f.layout().Drift(f.tx.Wall)
		if len(plan) == 0 {
			return
		}
		if len(plan) > limits.HostMoves {
			f.t.Fatalf("%d hosts move at once", len(plan))
		}
		f.carryOut(plan)
	}
	f.t.Fatal("hosts keep moving")
}

func (f fleet) expect(want map[string]int) {
	f.t.Helper()
	got := map[string]int{}
	for host := range f.Hosts.All() {
		got[host.Attachment.Parent.Name]++
	}
	if !maps.Equal(got, want) {
		f.t.Fatalf("children by parent: got %v, want %v", got, want)
	}
}

func (f fleet) move(selector, to string) error {
	hosts, err := f.Hosts.Select(selector)
	if err != nil {
		f.t.Fatal(err)
	}
	plan, err := f.layout().Move("ann", hosts, to)
	f.carryOut(plan)
	return err
}

func TestSmallImbalanceWaitsForAnOperator(t *testing.T) {
	f := newFleet(t)
	f.attachMany(9)
	f.drift()
	f.expect(map[string]int{"s1": 9})
	plan := f.layout().Even("ann")
	f.carryOut(plan)
	f.expect(map[string]int{"s1": 3, "s2": 3, "s3": 3})
	if len(plan) != 6 {
		t.Errorf("%d hosts moved, where 6 would do", len(plan))
	}
}

func TestLargeImbalanceDoesNot(t *testing.T) {
	f := newFleet(t)
	f.attachMany(900)
	f.drift()
	f.expect(map[string]int{"s1": 385, "s2": 258, "s3": 257})
}

func TestRelaysTakeWhatTheyHaveRoomFor(t *testing.T) {
	f := newFleet(t)
	f.attach("r1")
	f.attachMany(limits.RelayChildren + 4)
	f.drift()
	f.expect(map[string]int{"r1": limits.RelayChildren, "s1": 5})

	f.attach("r2")
	if _, err := f.Hosts.SetMaintenance(f.tx, &api.SetMaintenanceRequest{Selector: "r1", Maintenance: true}); err != nil {
		t.Fatal(err)
	}
	f.drift()
	f.expect(map[string]int{"r2": limits.RelayChildren, "s1": 6})
}

func TestHostsThatAreLeftAlone(t *testing.T) {
	f := newFleet(t)
	f.attachMany(3)
	if err := f.move("h0", "s3"); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		f.observe("h1", api.HostTransition_StartAgentRebalance, nil)
		f.observe("h1", api.HostTransition_RebalanceFailed, nil)
		f.observe("h1", api.HostTransition_Ping, nil)
	}
	f.attach("r1")
	f.tx.Wall = f.tx.Wall.Add(3 * limits.HostMoveRetry)
	f.drift()
	f.expect(map[string]int{"r1": 1, "s1": 2, "s3": 1})

	f.tx.Wall = f.tx.Wall.Add(limits.HostMoveRetry)
	f.attach("h0")
	f.drift()
	f.expect(map[string]int{"r1": 3, "s1": 1})
}

func TestRefusedMoves(t *testing.T) {
	f := newFleet(t)
	f.attachMany(2)
	f.attach("r1")
	f.attach("r2")
	f.observe("h1", api.HostTransition_PingTimeout, nil)
	for _, c := range [][3]string{
		{"h0", "s4", "neither a healthy server"},
		{"h0", "h1", "neither a healthy server"},
		{"h0,h1", "s2", "h1 is Alert"},
		{"r1", "r2", "must be a server"},
	} {
		if err := f.move(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("moving %s to %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
	f.expect(map[string]int{"s1": 4})
}
