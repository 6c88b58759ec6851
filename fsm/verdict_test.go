package fsm_test

import (
	"slices"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/configtree"
)

// judged is a command for the store that has a schema, with the verdict of a leader that allows
// anything. Those before it in its entry may make that stale.
func (s *simulation) judged() *statepb.Command {
	configs := s.original.Configs
	if slices.Contains(slices.Collect(configs.Reserved()), "m") {
		command := s.parse(`: config{}`)
		grant, p := configs.ProposeGrant("m")
		if command.GetConfig().Op = (&statepb.ConfigCommand_Grant{Grant: grant}); p != nil {
			command.GetConfig().Verdict = p.Verdict(p.Tree)
		}
		return command
	}
	if p, err := configs.ProposeSchema("m"); err == nil && (p.Store.Schema == nil || s.oneIn(10)) {
		command := s.parse(`ann: config{set_schema{store:"m" modules{name:"$new"}}}`)
		command.GetConfig().Verdict = p.Verdict(p.Tree)
		return command
	}
	command := s.parse(`ann: config{<write{store:"m"|lock{store:"m" timeout{seconds:1}> priority:<0|0|1>}} + $edit`)
	edits, _ := configtree.DecodeEdits(command.GetConfig().Edits)
	command.GetConfig().Verdict = &statepb.Verdict{Schema: configs.Store("m").Schema.GetRevision()}
	if p, err := configs.Propose("ann", command.GetConfig(), edits); p != nil && err == nil {
		command.GetConfig().Verdict = p.Verdict(p.Tree)
	}
	return command
}
