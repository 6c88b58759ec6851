package fsm_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/workflow"
)

// The names are few, so that commands collide.
var (
	lockNames  = []string{"x", "y"}
	storeNames = []string{"s", "t"}
	hostNames  = []string{"a", "b", "c", "d"}
)

// Commands are written as in the scenarios. <one|two> is a choice, $word is one of the variables,
// and each " + " adds an edit to a config command.
var prologue = []string{
	`: access{found{cluster{id:"c"} server{role:server name:"a" id:"0" address:"a:1"} admin{name:"ann" role:admin hash:"0"}}}`,
	`ann: access{create_token{name:"agents" role:agent hash:"agents"}}`,
	`ann: register{}`,
	`: access{enrol{token_hash:"agents" node{role:agent name:"a" id:"a"}}}`,
	`: access{enrol{token_hash:"agents" node{role:agent name:"b" id:"b"}}}`,
	`: access{enrol{token_hash:"agents" node{role:agent name:"c" id:"c"}}}`,
}

var randomCommands = []string{
	`ann: register{}`,
	`ann: access{create_token{name:"<t1|t2>" role:<agent|server|viewer> hash:"$new" <|uses:1>}}`,
	`ann: access{revoke_token:"<t1|t2>"}`,
	`: access{enrol{token_hash:"<agents|0>" node{role:agent name:"$host" id:"$new"}}}`,
	`: access{update_server{role:server name:"a" id:"0" address:"a:<1|2>" version:"<1|2>"}}`,

	`ann: lock{open{ttl{seconds:<2|10|60>}}}`,
	`ann: lock{renew{session:$session}}`,
	`ann: lock{close{session:$session}}`,
	`ann: lock{acquire{session:$session claim:<1|2|3> name:"x" $wait <|priority:1|priority:2> <||max_hold{seconds:1}>}}`,
	`ann: lock{acquire{session:$session claim:<0|4> name:"y" $wait limit:<2|2|2|1> <|priority:1|priority:2>}}`,
	`ann: lock{release{session:$session claim:<1|2|3|4> <|cancel:true>}}`,
	`ann: lock{force_release{name:"<x|y>"}}`,
	`: lock{open_netconf{user:"ann" store:"s" source_host:"h"}}`,
	`: lock{end_netconf{session:$session}}`,

	`ann: host{add{names:"<d|e>" <|labels{key:"rack" value:"1"}>}}`,
	`ann: host{remove{names:"<c|d>"}}`,
	`ann: host{purge{names:"<c|d|e>"}}`,
	`ann: host{label{selector:"$host" <set{key:"rack" value:"1"}|set{key:"rack" value:"2"}|remove:"rack">}}`,
	`ann: host{maintenance{selector:"$host" maintenance:<true|false>}}`,

	`ann: config{write{store:"$store" $wait priority:<0|1|2> <||options{confirm_within{seconds:2}}>}} + $edit`,
	`ann: config{write{store:"$store" session:$session $wait}} + $edit + $edit`,
	`ann: config{write{store:"$store" rollback:<1|2|3>}}`,
	`ann: config{write{store:"t" options{confirm_within{seconds:8}}}} + $edit`,
	`ann: config{confirm{store:"$store"}}`,
	`ann: config{drop{store:"t"}}`,
	`ann: config{lock{store:"$store" session:<0|$session> $wait priority:<0|1|2> timeout{seconds:<1|5>} unlock_after_commit:<true|false>}} + $edit`,
	`ann: config{edit{store:"s" token:$token}} + $edit`,
	`ann: config{commit{store:"s" token:$token <||options{confirm_within{seconds:2} netconf{session:$session}}>}}`,
	`ann: config{discard{store:"s" token:$token}}`,
	`ann: config{unlock{store:"s" id:$ticket}}`,
	`ann: config{force_unlock{store:"$store"}}`,

	`ann: template{put{workflow{name:"<u|v>" source:"<one|two>"} <|uses:"w">}}`,
	`ann: template{put{workflow{name:"w" source:"$new" files{name:"f" sha256:"<aa|bb>"}}}}`,
	`ann: template{delete:"<u|v|w>"}`,

	`ann: alert{set_receiver{name:"chat" url:"http://<one|two>"}}`,
	`ann: alert{remove_receiver:"chat"}`,
	`: alert{mute{run:"$run" step:"quiet" hosts:"$host" duration:5000000000}}`,
	`: alert{unmute{run:"$run" hosts:"$host"}}`,
	`: alert{upkeep{<|renew:"$run">}}`,
	`: alert{notices{receiver{name:"chat" url:"http://one"} <sending|delivered|resolved>{name:"MusterHostDown" host:"$host"}}}`,

	`ann: pool{apply{name:"p" pin_idle{seconds:2} max_pins:3 <selector:"rack=1" port:80|$worker|$worker workers{number:3 address:"c:1"}>}}`,
	`ann: pool{apply{name:"p" pin_idle{seconds:2} max_pins:3 workers{number:3 address:"c:1"} workers{number:4 address:"d:1"}}}`,
	`ann: pool{delete{name:"p" force:<true|false|false|false>}}`,
	`ann: pool{drain{pool:"p" workers:<1|2|3> undo:<true|false>}}`,
	`ann: pool{report{pool:"p" router:<1|2> sequence:$new revision:$layout after:$now pins:<1|2> workers:<1|3> <healthy|unhealthy>:<1|3> <|||leaving:true>}}`,
	`ann: pool{pin{pool:"p" layout:$layout key:<1|2|3|4> worker:<1|3|4> kind:<stay|inherit|ride|revive>}}`,

	`ann: run{pause{id:"$run"}}`,
	`ann: run{resume{id:"$run" rerun_unknown:<true|false>}}`,
	`ann: run{resume{id:"$run"}}`,
	`ann: run{approve{id:"$run"}}`,
	`ann: run{cancel{id:"$run" force:<true|false|false>}}`,
	`: run{voters{servers{name:"a" healthy:true} servers{name:"b" healthy:<true|true|false>} servers{name:"z" healthy:true}}}`,
}

const randomWorkflow = `{name: w,
  rollout: {waves: <[100%]|[1, 100%]|[50%, 100%], soak: 1s>, max_failures: <0|1|100%><||, max_unavailable: {rack: 1}>},
  steps: [
    {id: one, <shell: x, alert: true|shell: x, retry: {attempts: 2, delay: 1s}|approve: go on, timeout: 5s>},
    {id: two, <shell: x, once: true|shell: x, idempotent: true|parallel: [{id: p, shell: x}, {id: q, shell: x}]>}]
  <|, finally: [{id: last, shell: x}]>}`

// generators may return nil. Runs and hosts need many commands to get anywhere.
var generators = slices.Concat(
	slices.Repeat([]func(*simulation) *statepb.Command{func(s *simulation) *statepb.Command { return s.parse(pick(s, randomCommands)) }}, 20),
	slices.Repeat([]func(*simulation) *statepb.Command{(*simulation).observation, (*simulation).barrier}, 5),
	[]func(*simulation) *statepb.Command{(*simulation).start, (*simulation).judged},
)

var (
	choice   = regexp.MustCompile(`<[^>]*>`)
	variable = regexp.MustCompile(`\$\w+`)
)

func pick[T any](s *simulation, items []T) (item T) {
	if len(items) > 0 {
		item = items[s.random.IntN(len(items))]
	}
	return item
}

func (s *simulation) expand(text string) string {
	text = choice.ReplaceAllStringFunc(text, func(all string) string { return pick(s, strings.Split(all[1:len(all)-1], "|")) })
	return variable.ReplaceAllStringFunc(text, s.value)
}

func (s *simulation) value(name string) string {
	holder := s.original.Locks.Holder(lock.ID{Space: statepb.Claim_store, Name: "s"})
	switch name {
	case "$new":
		return fmt.Sprint(s.random.Uint32())
	case "$now":
		return fmt.Sprint(int64(s.now))
	case "$worker":
		return s.expand(`workers{number:<1|2> address:"a:1" host:"$host"}`)
	case "$layout":
		if p, err := s.original.Pools.Get("p"); err == nil {
			return fmt.Sprint(p.Record.Layout.Revision)
		}
		return "0"
	case "$host":
		return pick(s, hostNames)
	case "$store":
		return pick(s, storeNames)
	case "$wait":
		return s.expand("<|wait{}|wait{seconds:2}>")
	case "$edit":
		return s.expand(`<replace /v $new|replace /m/k$new true|merge /m {"l":[$new]}|remove /m|delete /v|create /v 1>`)
	case "$session":
		return fmt.Sprint(max(1, pick(s, s.sessions[max(0, len(s.sessions)-3):])))
	case "$token":
		return fmt.Sprint(max(1, holder.GetToken()))
	case "$ticket":
		return fmt.Sprint(max(1, holder.GetOrder()))
	case "$run":
		return fmt.Sprint("r", s.runs-s.random.IntN(4))
	}
	s.Fatalf("no variable %s", name)
	return ""
}

func (s *simulation) parse(line string) *statepb.Command {
	actor, text, _ := strings.Cut(s.expand(line), ": ")
	parts, command := strings.Split(text, " + "), &statepb.Command{}
	if err := prototext.Unmarshal([]byte(parts[0]), command); err != nil {
		s.Fatalf("%s: %v", text, err)
	}
	if command.Actor = actor; len(parts) > 1 {
		return configCommand(s, actor, command.GetConfig(), parts[1:]...)
	}
	return command
}

// observation is any event at all for a host, but most often the one that brings it Up.
func (s *simulation) observation() *statepb.Command {
	name := pick(s, hostNames)
	record, _ := s.original.Hosts.Get(name)
	event := api.HostTransition_AgentConnected
	switch status := record.GetStatus(); {
	case s.oneIn(4):
		event = api.HostTransition_Event(1 + s.random.Int32N(int32(api.HostTransition_RebalanceFailed)))
	case status == api.Host_Connecting, status == api.Host_Up:
		event = api.HostTransition_Ready
	}
	return s.parse(fmt.Sprintf(`: host{observe{observations{name:%q from:%s event:%s
		attachment{stream:$new parent{name:"a"} facts{labels:"rack=<1|2>"}} moving_to{name:"b"}}}}`, name, record.GetStatus(), event))
}

func (s *simulation) start() *statepb.Command {
	records, _ := s.original.Hosts.Select(s.expand("<all|a,b|b,c|a>"))
	var hosts []selector.Host
	for _, record := range records {
		hosts = append(hosts, host.Subject(record))
	}
	compiled, err := workflow.Compile(workflow.Source{Name: "w", Text: s.expand(randomWorkflow)}, workflow.Options{})
	if err != nil {
		s.Fatal(err)
	}
	command := s.parse(fmt.Sprintf(`ann: run{start{id:"r%d"
		options{<||read_only:true|skip_unreachable:true> priority:<0|1> unreachable_after{seconds:2}}}}`, s.runs+1))
	spec := command.GetRun().GetStart()
	if spec.Plan = compiled.Plan; len(hosts) == 0 || run.Prepare(spec, hosts) != nil {
		return nil
	}
	s.runs++
	return command
}

// barrier closes an open word, now and then with a failure on its first host.
func (s *simulation) barrier() *statepb.Command {
	var open []*statepb.Barrier
	for r := range s.original.Runs.Active() {
		for _, word := range r.Status.Words {
			if word.Number == 0 || !r.OnAgents(word) {
				continue
			}
			barrier := &statepb.Barrier{Run: r.Spec.Id, Word: word.Number}
			if s.oneIn(4) {
				result := pick(s, []api.RunHost_Result{api.RunHost_failed, api.RunHost_unknown, api.RunHost_unreachable})
				barrier.Outcomes = []*statepb.HostOutcome{{Hosts: hostset.First(word.Hosts, 1), Result: result, Error: "oops"}}
			}
			open = append(open, barrier)
		}
	}
	if len(open) == 0 {
		return nil
	}
	return &statepb.Command{Op: &statepb.Command_Run{Run: &statepb.RunCommand{Op: &statepb.RunCommand_Barrier{Barrier: pick(s, open)}}}}
}
