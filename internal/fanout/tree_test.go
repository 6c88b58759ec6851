package fanout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
)

func TestOrdersGoDownAndReportsComeUp(t *testing.T) {
	tr := newTree(t)
	near, far, relay, child, other := tr.start("near", 0), tr.start("far", 1), tr.start("relay", 1), tr.start("child", 0), tr.start("other", 0)
	tr.moveUnder(relay, child)
	tr.moveUnder(relay, other)
	targets := []Target{{Host: "absent"}}
	for _, a := range []*agent{near, far, relay, child} {
		tr.awaitReady(a)
		targets = append(targets, Target{a.name, []byte("for " + a.name)})
	}

	reports := map[string]string{}
	eventually(t, "every target has reported", func() bool {
		if err := tr.root.Send([]byte("shared"), targets); err != nil {
			t.Fatal(err)
		}
		for _, report := range tr.root.Collect().Reports {
			reports[report.Host] = string(report.Payload)
		}
		return !slices.ContainsFunc(targets[1:], func(to Target) bool { return reports[to.Host] != string(to.Private) })
	})
	for a, want := range map[*agent]string{near: "2 []", far: "2 []", relay: "2 [child]", child: "3 []"} {
		o := a.received()[0]
		if got := fmt.Sprint(o.Level, o.Children); got != want || string(o.Payload) != "shared" || o.Epoch != 7 || o.Term != 1 {
			t.Errorf("%s got %+v, want level and children %s", a.name, o, want)
		}
		eventually(t, a.name+" has a fresh order", func() bool {
			_ = tr.root.Send(nil, targets)
			return slices.ContainsFunc(a.received(), func(o Order) bool { return o.Fresh })
		})
	}
	if len(other.received()) > 0 {
		t.Errorf("a host that was no target got %v", other.received())
	}

	if answer, err := tr.root.Ask(t.Context(), "child", []byte("hello")); string(answer) != "HELLO" {
		t.Errorf("the answer was %q, %v", answer, err)
	}
	for _, host := range []string{"child", "absent"} {
		if _, err := tr.root.Ask(t.Context(), host, []byte("stop")); !api.HasCode(err, api.Error_unavailable) {
			t.Errorf("asking %s, which is gone: %v", host, err)
		}
	}
}

func TestEveryReportArrivesWhenTheyAreGathered(t *testing.T) {
	tr := newTree(t)
	var targets []Target
	for i := range int(time.Millisecond / limits.BatchGapPerChild) {
		targets = append(targets, Target{fmt.Sprint("h", i), []byte("done")})
		tr.awaitReady(tr.start(targets[i].Host, 1))
	}
	eventually(t, "every host has reported", func() bool {
		for _, report := range tr.root.Collect().Reports {
			targets = slices.DeleteFunc(targets, func(to Target) bool { return to.Host == report.Host && string(report.Payload) == "done" })
		}
		return tr.root.Send(nil, targets) == nil && len(targets) == 0
	})
}

func TestNewControllerLearnsEverythingFromTheServers(t *testing.T) {
	tr := newTree(t)
	stays, leaves := tr.start("stays", 0), tr.start("leaves", 1)
	before := tr.awaitReady(stays)
	tr.awaitReady(leaves)
	tr.depose()
	leaves.stop()
	if err := <-leaves.ended; err != nil {
		t.Fatal(err)
	}

	tr.elect(1, 2)
	if after := tr.awaitReady(stays); after.Stream != before.Stream {
		t.Errorf("the agent had to attach again: %v", after.Hello)
	}
	if inbox := tr.root.Collect(); !slices.Contains(inbox.Resend, "stays") {
		t.Errorf("the new controller was not told to send its orders: %+v", inbox)
	}
	tr.await("leaves", "is known to have said goodbye", func(e Evidence) bool { return e.Condition == nodepb.LinkState_goodbye })
}

func TestChildrenOfALostRelayFindAServer(t *testing.T) {
	tr := newTree(t)
	relay, child := tr.start("relay", 0), tr.start("child", 0)
	tr.moveUnder(relay, child)
	relay.stop()
	tr.await("child", "is under a server", func(e Evidence) bool {
		return e.Heard() && e.Relay == "" && e.Hello.Cause == nodepb.LinkHello_parent_lost
	})
}

func TestAgentRefusesARelayOfAnotherName(t *testing.T) {
	tr := newTree(t)
	relay, child := tr.start("relay", 0), tr.start("child", 0)
	tr.awaitReady(relay)
	tr.root.Move(tr.awaitReady(child).Stream, &nodepb.LinkParent{Name: "relay-2", Address: relay.relay.Address, Relay: true})
	e := tr.await("child", "is back", func(e Evidence) bool { return e.Hello.Cause == nodepb.LinkHello_move_failed })
	if !strings.Contains(e.Hello.Detail, "not the relay") {
		t.Errorf("the reason was %q", e.Hello.Detail)
	}
}

func TestSilenceIsNoticedAndForgiven(t *testing.T) {
	tr := newTree(t)
	stream := tr.attachByHand("quiet", &nodepb.LinkHello{Facts: &statepb.HostFacts{}})
	tr.await("quiet", "is silent", func(e Evidence) bool { return e.Condition == nodepb.LinkState_silent })
	tr.await("quiet", "is heard", func(e Evidence) bool { return stream.Send(&nodepb.FromAgent{Beat: 2}) == nil && e.Heard() })
}

func TestCopyOfAnAgentIsTurnedAway(t *testing.T) {
	tr := newTree(t)
	original := tr.awaitReady(tr.start("twin", 0))
	err := drain(tr.attachByHand("twin", &nodepb.LinkHello{Facts: &statepb.HostFacts{}, Started: original.Hello.Started + 1}).Recv,
		func(*nodepb.ToAgent) error { return nil })
	if !strings.Contains(err.Error(), "was this data folder copied?") || tr.root.Evidence("twin").Hello.Started != original.Hello.Started {
		t.Errorf("the copy got %v, and the host's stream is %v", err, tr.root.Evidence("twin"))
	}
}

func TestRemovedAgentStops(t *testing.T) {
	tr := newTree(t)
	if err := <-tr.start("removed", 1).ended; !api.HasCode(err, api.Error_denied) || len(tr.root.Hosts()) > 0 {
		t.Errorf("Run returned %v, and the controller knows of %v", err, tr.root.Hosts())
	}
}

func TestBadHelloIsRefused(t *testing.T) {
	tr := newTree(t)
	for _, hello := range []*nodepb.LinkHello{
		nil,
		{},
		{Facts: &statepb.HostFacts{Labels: []string{"no value"}}},
		{Facts: &statepb.HostFacts{Version: "\x1b[2J"}},
		{Facts: &statepb.HostFacts{Labels: slices.Repeat([]string{"a=b"}, limits.HostFactsBytes)}},
	} {
		if _, err := tr.attachByHand("bad", hello).Recv(); !api.HasCode(err, api.Error_invalid) {
			t.Errorf("the hello %.80v got %v", hello, err)
		}
	}
}
