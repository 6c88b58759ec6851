package fsm_test

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/configtree"
)

func init() {
	// config ACTOR COMMAND | OP PATH JSON | ...
	directives["config"] = func(s *scenario, argument string) {
		actor, rest, _ := strings.Cut(argument, " ")
		parts := strings.Split(rest, " | ")
		command := &statepb.ConfigCommand{}
		if err := prototext.Unmarshal([]byte(parts[0]), command); err != nil {
			s.t.Fatalf("%s: %v", argument, err)
		}
		s.apply(configCommand(s.t, strings.TrimSuffix(actor, ":"), command, parts[1:]...))
	}
	directives["store"] = func(s *scenario, name string) {
		configs := s.state.Configs
		store := configs.Store(name)
		s.print("revision %d: %s", store.Running.Number, store.Running.Tree.JSON())
		if candidate := configs.Candidate(store); candidate != store.Running.Tree {
			s.print("candidate: %s", candidate.JSON())
		}
		if described := configs.Describe(store, s.now); described.Holder != nil {
			s.print("locked by %s; %d waiting", described.Holder.Owner, len(described.Waiters))
		}
	}
	directives["history"] = func(s *scenario, name string) {
		for r := range s.state.Configs.Since(name, 1) {
			s.print("%d by %q: %s %q", r.Number, r.Author, r.Tree.JSON(), r.Reason)
		}
	}
	// ticket ACTOR STORE ID
	directives["ticket"] = func(s *scenario, argument string) {
		var actor, store string
		var id uint64
		if _, err := fmt.Sscan(argument, &actor, &store, &id); err != nil {
			s.t.Fatal(err)
		}
		if ticket, _, err := s.state.Configs.Lock(actor, store, id); err != nil {
			s.print("%v", err)
		} else {
			s.print("%s", s.brief(ticket))
		}
	}
}

// configCommand adds edits, each written as "OP PATH [JSON]", as the service does.
func configCommand(t failer, actor string, command *statepb.ConfigCommand, edits ...string) *statepb.Command {
	var requested []*api.ConfigEdit
	for _, text := range edits {
		words := strings.SplitN(text, " ", 3)
		edit := &api.ConfigEdit{Op: api.ConfigEdit_Op(api.ConfigEdit_Op_value[words[0]]), Path: words[1]}
		if len(words) == 3 {
			edit.Value = &api.ConfigValue{Json: []byte(words[2])}
		}
		requested = append(requested, edit)
	}
	parsed, err := configtree.RequestEdits(requested)
	if err != nil {
		t.Fatalf("%v", err)
	}
	command.Edits = configtree.AppendEdits(nil, parsed...)
	return &statepb.Command{Actor: actor, Op: &statepb.Command_Config{Config: command}}
}
