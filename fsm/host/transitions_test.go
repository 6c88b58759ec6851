package host

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/txn"
)

// The table again, by event where the code has it by status: "event: from... > to; from... > to".
const byEvent = `AgentConnected: none Creating Connecting Up Disconnected Down Alert Rebalancing Error > Connecting
Ready: Connecting > Up
Ping: Connecting > Connecting; Up Disconnected Alert > Up
PingTimeout: Connecting Up Disconnected > Alert; Down > Down
AgentDisconnected: Connecting Up Alert > Alert; Disconnected > Disconnected; Down > Down; Rebalancing > Rebalancing
HostDown: Connecting > Alert; Up Disconnected Alert > Down
ShutdownRequested: Connecting Up Alert > Disconnected
ManagementServerDown: Connecting Up Disconnected Rebalancing > Disconnected; Down > Down; Alert > Alert
WaitedTooLong: Disconnected > Alert
StartAgentRebalance: Up > Rebalancing
RebalanceCompleted: Rebalancing > Connecting
RebalanceFailed: Rebalancing > Disconnected
Error: Creating > Error
Remove: Up Disconnected Down Alert > Removed`

func TestEveryStatusAndEvent(t *testing.T) {
	rows := map[[2]string]string{}
	for line := range strings.Lines(byEvent) {
		event, groups, _ := strings.Cut(line, ":")
		for group := range strings.SplitSeq(groups, ";") {
			froms, to, _ := strings.Cut(group, ">")
			for _, from := range strings.Fields(froms) {
				rows[[2]string{from, event}] = strings.TrimSpace(to)
			}
		}
	}
	checkEveryPair(t, rows)
}

// checkEveryPair applies each event to a host in each status. rows gives the result of those that are accepted.
func checkEveryPair(t *testing.T, rows map[[2]string]string) {
	accepted := 0
	for from, status := range api.Host_Status_value {
		for event, number := range api.HostTransition_Event_value {
			s, tx := New(), &txn.Tx{}
			if from != "none" {
				s.hosts.Set("h", &statepb.Host{Name: "h", Status: api.Host_Status(status)})
			}
			ok := s.Observe(tx, &statepb.HostObservation{Name: "h", From: api.Host_Status(status), Event: api.HostTransition_Event(number)})
			want, listed := rows[[2]string{from, event}]
			if listed {
				accepted++
			} else {
				want = from
			}
			written := 0
			if want != from {
				written = 1
			}
			if after, _ := s.Get("h"); ok != listed || after.GetStatus().String() != want {
				t.Errorf("%s on %s: accepted=%v and %s, want accepted=%v and %s", from, event, ok, after.GetStatus(), listed, want)
			}
			if len(s.History("h")) != written || len(tx.Events) != written || len(s.TakeChanges()) != written {
				t.Errorf("%s on %s: history %v and events %v, want %d of each", from, event, s.History("h"), tx.Events, written)
			}
		}
	}
	if accepted != 46 || len(rows) != 46 {
		t.Errorf("%d of %d rows were tried, want all 46", accepted, len(rows))
	}
}

func TestHistoryKeepsTheLatestAndLeavesClonesAlone(t *testing.T) {
	s := New()
	flap := func(s *State, reason string) {
		record, _ := s.Get("h")
		event := api.HostTransition_AgentConnected
		if record.GetStatus() == api.Host_Connecting {
			event = api.HostTransition_Ready
		}
		s.Observe(&txn.Tx{}, &statepb.HostObservation{Name: "h", From: record.GetStatus(), Event: event, Reason: reason})
	}
	for i := range 3 * limits.HostHistory {
		clone := s.Clone()
		flap(s, fmt.Sprint(i))
		flap(clone, "on the clone")
		history := s.History("h")
		if len(history) != min(i+1, limits.HostHistory) || history[len(history)-1].Reason != fmt.Sprint(i) {
			t.Fatalf("after %d transitions: %v", i+1, history)
		}
	}
}

func TestSelectorsKnowEveryStatus(t *testing.T) {
	for name := range api.Host_Status_value {
		if slices.Contains(selector.Statuses, name) == (name == "none") {
			t.Errorf("selectors are wrong about the status %s", name)
		}
	}
}
