package schemas

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/txn"
)

const netModule = `module net { namespace "urn:net"; prefix n;
	leaf-list port { type uint8; }
	leaf uplink { type leafref { path /port; } }
	choice addressing { leaf dhcp { type boolean; } leaf static { type string; } }
}`

// leader judges and applies commands for the store s, as the service and the controller do.
type leader struct {
	*testing.T
	Judge
	state *fsm.State
}

// newLeader starts with the ports 1 and 2, at revision 2.
func newLeader(t *testing.T) *leader {
	l := &leader{T: t, state: fsm.New()}
	l.must(l.change(netModule))
	l.must(l.run(`write{store:"s"}`, "replace /net:port [1,2]"))
	return l
}

func (l *leader) check(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l *leader) must(_ txn.Value, err error) {
	l.Helper()
	l.check(err)
}

func (l *leader) apply(command *statepb.ConfigCommand) (txn.Value, error) {
	results, err := l.state.Apply(&txn.Tx{Now: time.Second}, []*statepb.Command{{Actor: "ann", Op: &statepb.Command_Config{Config: command}}})
	if l.check(err); results[0].Err != nil {
		return nil, results[0].Err
	}
	return results[0].Value, nil
}

func (l *leader) change(module string) (txn.Value, error) {
	command, err := Change(l.state.Configs, &api.ChangeSchemaRequest{Store: "s", Add: []*api.SchemaModule{{Text: module}}})
	if err != nil {
		return nil, err
	}
	return l.apply(command)
}

func (l *leader) parse(text string) *statepb.ConfigCommand {
	command := &statepb.ConfigCommand{}
	l.check(prototext.Unmarshal([]byte(text), command))
	return command
}

// decide takes edits as "replace PATH JSON" or "delete PATH".
func (l *leader) decide(text string, edits ...string) (*statepb.ConfigCommand, error) {
	var requested []*api.ConfigEdit
	for _, edit := range edits {
		words := strings.Fields(edit)
		r := &api.ConfigEdit{Op: api.ConfigEdit_delete, Path: words[1]}
		if requested = append(requested, r); words[0] == "replace" {
			r.Op, r.Value = api.ConfigEdit_replace, &api.ConfigValue{Json: []byte(words[2])}
		}
	}
	parsed, err := configtree.RequestEdits(requested)
	l.check(err)
	command := l.parse(text)
	return command, l.Decide(l.state.Configs, "ann", command, parsed)
}

func (l *leader) run(text string, edits ...string) (txn.Value, error) {
	command, err := l.decide(text, edits...)
	if err != nil {
		return nil, err
	}
	return l.apply(command)
}

// takeOver loses all that a leader has but the snapshot, and then settles every reservation.
func (l *leader) takeOver() {
	var snapshot bytes.Buffer
	l.check(l.state.Save(&snapshot))
	state, err := fsm.Load(&snapshot)
	l.check(err)
	for l.state = state; slices.Collect(state.Configs.Reserved()) != nil; {
		l.must(l.apply(l.Grant(state.Configs, "s")))
	}
}

func (l *leader) expectTree(want string) {
	l.Helper()
	if got := l.state.Configs.Candidate(l.state.Configs.Store("s")).JSON(); string(got) != want {
		l.Errorf("the store has %s, want %s", got, want)
	}
}

func (l *leader) expectCode(code api.Error_Code) func(txn.Value, error) {
	return func(_ txn.Value, err error) {
		l.Helper()
		if !api.HasCode(err, code) {
			l.Errorf("got %v, want %v", err, code)
		}
	}
}

func TestAVerdictHoldsOnlyForWhatItJudged(t *testing.T) {
	l := newLeader(t)
	stale := l.expectCode(api.Error_stale)
	stale(l.apply(l.parse(`write{store:"s" rollback:1}`)))

	refer, _ := l.decide(`write{store:"s"}`, "replace /net:uplink 2")
	l.must(l.run(`write{store:"s"}`, "delete /net:port[.=2]"))
	stale(l.apply(refer))

	l.must(l.run(`lock{store:"s"}`, "replace /net:uplink 1"))
	commit, _ := l.decide(`commit{store:"s" token:1}`)
	queue, _ := l.decide(`write{store:"s"}`, "replace /net:uplink 7")
	l.must(l.run(`edit{store:"s" token:1}`, "replace /net:uplink 9"))
	stale(l.apply(commit))
	l.expectCode(api.Error_invalid)(l.run(`commit{store:"s" token:1}`))

	l.must(l.apply(l.parse(`unlock{store:"s" id:1}`)))
	stale(l.apply(queue))
	l.expectTree(`{"net:port":[1]}`)
}

func TestQueuedEditsAreJudgedAtTheirTurn(t *testing.T) {
	for name, c := range map[string]struct {
		holder, request, edit string
		cause                 api.Error_Code
		tree                  string
	}{
		"its target was deleted":   {"delete /net:port[.=2]", "write", "replace /net:uplink 2", api.Error_edit_conflict, `{"net:port":[1]}`},
		"a lock's target, too":     {"delete /net:port[.=2]", "lock", "replace /net:uplink 2", api.Error_edit_conflict, `{"net:port":[1]}`},
		"it deletes a new target":  {"replace /net:uplink 2", "write", "delete /net:port[.=2]", api.Error_edit_conflict, `{"net:port":[1,2],"net:uplink":2}`},
		"it displaces a new case":  {"replace /net:dhcp true", "write", `replace /net:static "a"`, api.Error_edit_conflict, `{"net:dhcp":true,"net:port":[1,2]}`},
		"it overwrites a change":   {"replace /net:uplink 1", "write", "replace /net:uplink 2", api.Error_edit_conflict, `{"net:port":[1,2],"net:uplink":1}`},
		"it no longer applies":     {"delete /net:port", "write", "delete /net:port[.=2]", api.Error_edit_conflict, `{}`},
		"its list was emptied":     {"delete /net:port", "write", "replace /net:port[.=3] 3", 0, `{"net:port":[3]}`},
		"it was never valid":       {"delete /net:port[.=2]", "write", "replace /net:uplink 7", api.Error_invalid, `{"net:port":[1]}`},
		"its target has come":      {"replace /net:port [1,3]", "write", "replace /net:uplink 3", 0, `{"net:port":[1,3],"net:uplink":3}`},
		"a lock has more to write": {"delete /net:port[.=2]", "lock", "replace /net:uplink 7", 0, `{"net:port":[1],"net:uplink":7}`},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLeader(t)
			l.must(l.run(`lock{store:"s"}`, c.holder))
			l.must(l.run(c.request+`{store:"s"}`, c.edit))
			l.must(l.run(`commit{store:"s" token:1}`))
			l.takeOver()
			queued, _, err := l.state.Configs.Lock("ann", "s", 2)
			if l.check(err); queued.State == api.StoreLock_waiting || queued.Cause.GetCode() != c.cause {
				t.Errorf("got %v, want the cause %v", queued, c.cause)
			}
			l.expectTree(c.tree)
		})
	}
}

func TestOnlyAHigherPriorityPassesAReservation(t *testing.T) {
	l := newLeader(t)
	l.must(l.run(`lock{store:"s"}`))
	l.must(l.run(`write{store:"s"}`, "replace /net:uplink 2"))
	l.must(l.apply(l.parse(`unlock{store:"s" id:1}`)))
	grant := l.Grant(l.state.Configs, "s")

	l.expectCode(api.Error_held)(l.run(`write{store:"s" wait{}}`, "replace /free 1"))
	l.expectCode(api.Error_invalid)(l.run(`write{store:"s" priority:1}`, "replace /net:uplink 7"))
	l.must(l.run(`write{store:"s" priority:1}`, "delete /net:port[.=2]"))
	l.expectCode(api.Error_stale)(l.apply(grant))
	l.expectTree(`{"net:port":[1]}`)
}

func TestASchemaChangesOnlyWhenNothingElseWasJudgedByIt(t *testing.T) {
	l := newLeader(t)
	wider, narrower := strings.Replace(netModule, "uint8", "uint64", 1), strings.Replace(netModule, "uint8;", "uint8 { range 2..9; }", 1)
	l.expectCode(api.Error_invalid)(l.change(narrower))

	l.must(l.run(`lock{store:"s"}`))
	l.expectCode(api.Error_held)(l.change(wider))
	l.must(l.run(`write{store:"s" token:1 options{confirm_within{seconds:9}}}`, "delete /net:port[.=1]"))
	l.expectCode(api.Error_unconfirmed)(l.change(wider))
	l.must(l.apply(l.parse(`confirm{store:"s"}`)))

	l.must(l.change(narrower))
	l.expectCode(api.Error_invalid)(l.run(`write{store:"s" rollback:2}`))
	l.must(l.change(wider))
	l.expectTree(`{"net:port":["2"]}`)
	l.must(l.run(`write{store:"s" rollback:2}`))
	l.expectTree(`{"net:port":["1","2"]}`)
}
