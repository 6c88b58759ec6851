package fsm_test

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/internal/workflow"
)

func init() {
	// fleet NAME:RACK… brings hosts Up.
	directives["fleet"] = func(s *scenario, argument string) {
		for word := range strings.FieldsSeq(argument) {
			name, rack, _ := strings.Cut(word, ":")
			attachment := &statepb.HostAttachment{Facts: &statepb.HostFacts{Labels: []string{"rack=" + rack}}}
			s.hostEvent(&statepb.HostObservation{Name: name, Event: api.HostTransition_AgentConnected, Attachment: attachment})
			s.hostEvent(&statepb.HostObservation{Name: name, Event: api.HostTransition_Ready})
		}
	}
	// lose NAME takes a host out of Up.
	directives["lose"] = func(s *scenario, name string) {
		s.hostEvent(&statepb.HostObservation{Name: name, Event: api.HostTransition_ShutdownRequested})
	}
	// start ID SELECTOR [OPTIONS] | WORKFLOW, with the options in protobuf text and the workflow in YAML.
	directives["start"] = func(s *scenario, argument string) {
		head, source, _ := strings.Cut(argument, " | ")
		words := strings.Fields(head)
		spec := &statepb.RunSpec{Id: words[0], Options: &api.RunOptions{}}
		s.check(prototext.Unmarshal([]byte(strings.Join(words[2:], " ")), spec.Options))
		compiled, err := workflow.Compile(workflow.Source{Name: "w", Text: "{name: w, " + source + "}"}, workflow.Options{})
		s.check(err)
		spec.Plan = compiled.Plan
		records, err := s.state.Hosts.Select(words[1])
		s.check(err)
		var hosts []selector.Host
		for _, record := range records {
			hosts = append(hosts, host.Subject(record))
		}
		s.check(run.Prepare(spec, hosts))
		s.applyRun(&statepb.RunCommand{Op: &statepb.RunCommand_Start{Start: spec}})
	}
	// barrier ID STEP [HOST=RESULT…] closes the step's word, with success on the other hosts.
	directives["barrier"] = func(s *scenario, argument string) {
		words := strings.Fields(argument)
		r, err := s.state.Runs.Get(words[0])
		s.check(err)
		barrier := &statepb.Barrier{Run: words[0]}
		for _, word := range r.Status.Words {
			if r.Step(word.Step).Id != words[1] {
				continue
			}
			barrier.Word = word.Number
			for index := range hostset.All(word.Hosts) {
				for _, given := range words[2:] {
					if result, ok := strings.CutPrefix(given, r.Spec.Hosts[index]+"="); ok {
						barrier.Outcomes = append(barrier.Outcomes, &statepb.HostOutcome{
							Hosts: hostset.Range(index, index+1), Result: api.RunHost_Result(api.RunHost_Result_value[result]), Error: "oops",
						})
					}
				}
			}
		}
		s.applyRun(&statepb.RunCommand{Op: &statepb.RunCommand_Barrier{Barrier: barrier}})
	}
	// runs ID… shows runs. What start and barrier touch is shown without it.
	directives["runs"] = func(s *scenario, argument string) {
		for id := range strings.FieldsSeq(argument) {
			s.showRun(id)
		}
	}
}

func (s *scenario) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v, after:\n%s", err, s.out.String())
	}
}

func (s *scenario) hostEvent(observation *statepb.HostObservation) {
	record, _ := s.state.Hosts.Get(observation.Name)
	observation.From = record.GetStatus()
	if !s.state.Hosts.Observe(&txn.Tx{Now: s.now}, observation) {
		s.t.Fatalf("the inventory refused %v", observation)
	}
	s.state.Hosts.TakeChanges()
}

// applyRun prints, in place of the many events of a command, the run as it leaves it.
func (s *scenario) applyRun(command *statepb.RunCommand) {
	before := s.out.String()
	s.apply(&statepb.Command{Actor: "ann", Op: &statepb.Command_Run{Run: command}})
	if strings.HasPrefix(s.out.String()[len(before):], "  ok") {
		s.out.Reset()
		s.out.WriteString(before)
		s.showRun(command.GetStart().GetId() + command.GetBarrier().GetRun())
	}
}

func (s *scenario) showRun(id string) {
	r, err := s.state.Runs.Get(id)
	s.check(err)
	view := r.Describe(run.Unobserved)
	line := fmt.Sprintf("%s %s %d%%", id, view.State, view.Progress)
	for i, word := range r.Status.Words {
		line += fmt.Sprintf(" [word %d: %s#%d on %s]", word.Number, view.Barriers[i].Step, word.Attempt, strings.Join(r.Names(word.Hosts), " "))
	}
	if r.Over() {
		for _, h := range r.DescribeHosts(run.Unobserved) {
			line += strings.TrimSuffix(fmt.Sprintf(" %s=%s@%s", h.Name, h.Result, h.Step), "@")
			if h.CleanupError != "" {
				line += "(" + h.CleanupError + ")"
			}
		}
	}
	if view.Reason != "" {
		line += "; " + view.Reason
	}
	s.print("%s", line)
}
