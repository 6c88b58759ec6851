package liveness

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/internal/fanout"
)

const (
	heard    = nodepb.LinkState_heard
	silent   = nodepb.LinkState_silent
	broken   = nodepb.LinkState_broken
	farewell = nodepb.LinkState_goodbye
	orphaned = nodepb.LinkState_orphaned
	unknown  = nodepb.LinkState_Condition(-1)
)

// situation describes a host whose record, if it has one, is of its agent's stream number 5.
type situation struct {
	status      api.Host_Status
	saidGoodbye bool
	condition   nodepb.LinkState_Condition
	// stream is relative to the recorded one.
	stream  int
	server  string
	cause   nodepb.LinkHello_Cause
	unready bool
	// These are seconds, at two heartbeats a second. A term is a minute old unless said otherwise.
	lost, moving, term float64
	dead               bool
}

func (c situation) build() (*statepb.Host, sight) {
	now := time.Now()
	ago := func(seconds float64) time.Time { return now.Add(-time.Duration(seconds * float64(time.Second))) }
	if c.term == 0 {
		c.term = 60
	}
	s := sight{
		now: now, elected: ago(c.term), moving: ago(c.moving), heartbeat: 500 * time.Millisecond, disconnectedLimit: 30 * time.Second,
		dead: func() bool { return c.dead },
	}
	if stream := uint64(5 + c.stream); c.condition != unknown {
		s.Evidence = fanout.Evidence{Server: c.server, Lost: ago(c.lost), LinkState: &nodepb.LinkState{
			Stream: stream, Condition: c.condition, Ready: !c.unready,
			Hello: &nodepb.LinkHello{Attempt: stream, Cause: c.cause, Facts: &statepb.HostFacts{}},
		}}
	}
	if c.status == api.Host_none {
		return nil, s
	}
	record := &statepb.Host{Name: "h", Status: c.status, SaidGoodbye: c.saidGoodbye}
	if c.status != api.Host_Creating && c.status != api.Host_Error {
		record.Attachment = &statepb.HostAttachment{Stream: 5, Attempt: 5, Parent: &statepb.HostParent{Name: "old"}, Facts: &statepb.HostFacts{}}
	}
	if c.status == api.Host_Rebalancing {
		record.MovingTo = &statepb.HostParent{Name: "new"}
	}
	return record, s
}

func TestJudge(t *testing.T) {
	const (
		up, alert, down    = api.Host_Up, api.Host_Alert, api.Host_Down
		away, moving, none = api.Host_Disconnected, api.Host_Rebalancing, api.Host_none
	)
	for name, c := range map[string]struct {
		situation
		want string
	}{
		"a new host":                         {situation{status: none}, "AgentConnected Ready"},
		"one that is not yet ready":          {situation{status: api.Host_Creating, unready: true}, "AgentConnected"},
		"a healthy host":                     {situation{status: up}, ""},
		"gossip alone condemns nobody":       {situation{status: up, dead: true}, ""},
		"nor does silence alone":             {situation{status: up, condition: silent, lost: 999}, "PingTimeout"},
		"both do":                            {situation{status: up, condition: silent, dead: true}, "PingTimeout HostDown"},
		"but not just after a takeover":      {situation{status: up, condition: silent, dead: true, term: 1}, "PingTimeout"},
		"heartbeats resume":                  {situation{status: alert}, "Ping"},
		"which counts only after Ready":      {situation{status: alert, unready: true}, ""},
		"and not once it is Down":            {situation{status: down}, ""},
		"a new stream does":                  {situation{status: down, stream: 1}, "AgentConnected Ready"},
		"a broken stream may come back":      {situation{status: up, condition: broken, lost: 1, dead: true}, "AgentDisconnected"},
		"until it is late":                   {situation{status: alert, condition: broken, lost: 2, dead: true}, "HostDown"},
		"an orphan has longer":               {situation{status: up, condition: orphaned, lost: 7, dead: true}, "ManagementServerDown"},
		"but not for ever":                   {situation{status: away, condition: orphaned, lost: 8, dead: true}, "HostDown"},
		"a live orphan raises an Alert":      {situation{status: away, condition: orphaned, lost: 30}, "WaitedTooLong"},
		"its server returns with the stream": {situation{status: away}, "Ping"},
		"it finds a new parent unmissed":     {situation{status: up, stream: 1, cause: nodepb.LinkHello_parent_lost}, "ManagementServerDown AgentConnected Ready"},
		"servers have yet to report":         {situation{status: up, condition: unknown, dead: true, term: 1}, ""},
		"none has its stream":                {situation{status: up, condition: unknown, dead: true, term: 3}, "ManagementServerDown"},
		"it died during the takeover":        {situation{status: alert, condition: unknown, dead: true, term: 8}, "HostDown"},
		"a goodbye":                          {situation{status: up, condition: farewell, lost: 99, dead: true}, "ShutdownRequested"},
		"outlasts the term":                  {situation{status: away, saidGoodbye: true, condition: unknown, dead: true}, ""},
		"and counts from Disconnected":       {situation{status: away, condition: farewell, lost: 99, dead: true}, "AgentDisconnected"},
		"and on a stream that was missed":    {situation{status: up, stream: 1, condition: farewell}, "AgentConnected ShutdownRequested"},
		"but not on an older one":            {situation{status: up, stream: -1, condition: farewell, term: 1}, ""},
		"a move breaks the old stream":       {situation{status: moving, condition: broken, lost: 7, moving: 7, dead: true}, ""},
		"and completes":                      {situation{status: moving, stream: 1, server: "new"}, "RebalanceCompleted Ready"},
		"or fails":                           {situation{status: moving, stream: 1, cause: nodepb.LinkHello_move_failed}, "RebalanceFailed AgentConnected Ready"},
		"or runs out of time":                {situation{status: moving, moving: 8}, "RebalanceFailed Ping"},
		"or ends in death":                   {situation{status: moving, condition: broken, lost: 8, moving: 8, dead: true}, "RebalanceFailed HostDown"},
		"or in a goodbye":                    {situation{status: moving, condition: farewell, dead: true, lost: 99}, "RebalanceFailed"},
		"an added host waits for ever":       {situation{status: api.Host_Creating, condition: unknown, dead: true}, ""},
		"a removed one stays so":             {situation{status: api.Host_Removed, stream: 1}, ""},
	} {
		record, s := c.build()
		var got []string
		for _, seen := range judge("h", record, s) {
			got = append(got, seen.Event.String())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}

// Whatever was missed, one judgement leaves no host stranded, and a second has nothing to add.
func TestJudgementSettlesEveryHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := situation{
			status:    api.Host_Status(rapid.IntRange(0, len(api.Host_Status_name)-1).Draw(t, "status")),
			condition: nodepb.LinkState_Condition(rapid.IntRange(-1, int(orphaned)).Draw(t, "condition")),
			stream:    rapid.IntRange(-1, 1).Draw(t, "stream"),
			server:    rapid.SampledFrom([]string{"old", "new"}).Draw(t, "server"),
			cause:     nodepb.LinkHello_Cause(rapid.IntRange(0, len(nodepb.LinkHello_Cause_name)-1).Draw(t, "cause")),
			dead:      rapid.Bool().Draw(t, "dead"),
			lost:      60, moving: 60,
		}
		record, s := c.build()
		for _, seen := range judge("h", record, s) {
			if seen.Event == api.HostTransition_HostDown && (!c.dead || c.condition == heard) {
				t.Fatalf("Down on half the evidence: %v", seen)
			}
			record, _ = host.After(record, seen)
		}
		if more := judge("h", record, s); len(more) > 0 {
			t.Fatalf("a second judgement adds %v", more)
		}
		switch status := record.GetStatus(); {
		case record.GetAttachment() == nil || status == api.Host_Removed || record.SaidGoodbye:
		case c.status == api.Host_Down && status == api.Host_Down:
		case c.condition == heard && status != api.Host_Up,
			c.condition != heard && c.dead && status != api.Host_Down,
			c.condition != heard && !c.dead && status != api.Host_Alert:
			t.Fatalf("stranded in %s", status)
		}
	})
}
