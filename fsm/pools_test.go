package fsm_test

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/pool"
	"github.com/muster-fleet/muster/internal/routing"
)

// The directives here act on the pool p.
func init() {
	// apply SPEC, in protobuf text.
	directives["apply"] = func(s *scenario, text string) {
		spec := &api.PoolSpec{}
		s.check(prototext.Unmarshal([]byte(`name:"p" pin_idle{seconds:8} `+text), spec))
		if faults := routing.Prepare(spec); faults != nil {
			s.t.Fatal(faults)
		}
		s.changePool(&statepb.PoolCommand{Op: &statepb.PoolCommand_Apply{Apply: spec}})
	}
	directives["drain"] = func(s *scenario, text string) {
		drain := &statepb.PoolDrain{}
		s.check(prototext.Unmarshal([]byte(`pool:"p" `+text), drain))
		s.changePool(&statepb.PoolCommand{Op: &statepb.PoolCommand_Drain{Drain: drain}})
	}
	// report ROUTER [FIELDS] is from a router that is up to date.
	directives["report"] = func(s *scenario, text string) {
		name, fields, _ := strings.Cut(text, " ")
		report := &api.RouterReport{}
		s.check(prototext.Unmarshal([]byte(fields), report))
		report.Pool, report.Name, report.Router, report.Sequence = "p", name, uint64(name[0]), s.state.Commands()
		report.Revision, report.After = s.pool().Revision, int64(s.now)
		s.changePool(&statepb.PoolCommand{Op: &statepb.PoolCommand_Report{Report: report}})
	}
	// pin FIELDS is by the present layout unless they name one.
	directives["pin"] = func(s *scenario, text string) {
		claim := &api.PinClaim{}
		if s.check(prototext.Unmarshal([]byte(`pool:"p" `+text), claim)); claim.Layout == 0 {
			claim.Layout = s.pool().Record.Layout.Revision
		}
		s.changePool(&statepb.PoolCommand{Op: &statepb.PoolCommand_Pin{Pin: claim}})
	}
	directives["pins"] = func(s *scenario, _ string) {
		all := s.state.Pools.Update(s.pool(), 0, 0)
		for i, key := range all.Keys {
			pin := routing.Pin(all.Pins[i])
			s.print("%d: worker %d inherited=%v idle=%v", key, pin.Worker(), pin&routing.Inherited != 0, pin&routing.Idle != 0)
		}
	}
	directives["workers"] = func(s *scenario, _ string) {
		described := s.state.Pools.Describe(s.pool(), 0)
		for _, w := range described.Workers {
			s.print("%s", strings.TrimSpace(fmt.Sprintf("%d %s %s slots=%d pins=%d %s", w.Number, w.Address, w.State, w.Slots, w.Pins, w.Reason)))
		}
		s.print("moving=%d left_out=%v", described.MovingSlots, described.LeftOut)
	}
	// observe HOST EVENT [IP]
	directives["observe"] = func(s *scenario, text string) {
		words := append(strings.Fields(text), "")
		seen := &statepb.HostObservation{Name: words[0], Event: api.HostTransition_Event(api.HostTransition_Event_value[words[1]])}
		if record, ok := s.state.Hosts.Get(seen.Name); ok {
			seen.From = record.Status
		}
		if words[2] != "" {
			seen.Attachment = &statepb.HostAttachment{Facts: &statepb.HostFacts{Labels: []string{"role=app"}, GossipAddress: words[2] + ":7422"}}
		}
		s.apply(&statepb.Command{Op: &statepb.Command_Host{Host: &statepb.HostCommand{Op: &statepb.HostCommand_Observe{
			Observe: &statepb.HostObservations{Observations: []*statepb.HostObservation{seen}},
		}}}})
	}
}

func (s *scenario) pool() *pool.Pool {
	p, err := s.state.Pools.Get("p")
	s.check(err)
	return p
}

// changePool leaves the pool that a command returns out of the transcript.
func (s *scenario) changePool(command *statepb.PoolCommand) {
	before := s.out.String()
	s.apply(&statepb.Command{Op: &statepb.Command_Pool{Pool: command}})
	printed := s.out.String()[len(before):]
	if first, rest, _ := strings.Cut(printed, "\n"); strings.HasPrefix(first, "  ok") {
		s.out.Reset()
		s.out.WriteString(before + rest)
	}
}
