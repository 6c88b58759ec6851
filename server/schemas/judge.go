// Package schemas holds configuration stores to their YANG modules. What a module allows may differ
// between releases, so the leader alone judges, and the log records its verdict.
package schemas

import (
	"hash/crc32"
	"sync"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yang"
)

// Judge keeps the compiled schemas of the stores that are in use. Its zero value is ready.
type Judge struct {
	mu       sync.Mutex
	compiled map[string]compiled
	turns    [64]sync.Mutex
}

type compiled struct {
	of     *statepb.ConfigSchema
	schema func() (*yang.Schema, error)
}

// Of returns a store's schema, which has no modules if the store has none.
func (j *Judge) Of(store *config.Store) (*yang.Schema, error) {
	name := store.Name
	if store.Schema == nil {
		name = ""
	}
	j.mu.Lock()
	c, known := j.compiled[name]
	if !known || c.of != store.Schema {
		modules := store.Schema.GetModules()
		c = compiled{store.Schema, sync.OnceValues(func() (*yang.Schema, error) { return yang.Compile(modules) })}
		j.keep(name, c)
	}
	j.mu.Unlock()
	return c.schema()
}

func (j *Judge) keep(name string, c compiled) {
	if j.compiled == nil {
		j.compiled = map[string]compiled{}
	}
	for other := range j.compiled {
		if len(j.compiled) < limits.SchemasCompiled {
			break
		}
		delete(j.compiled, other)
	}
	j.compiled[name] = c
}

// Turn waits until no other command for a store is between its verdict and its commit, and returns
// what ends this one's turn. Of commands that were judged together, all but one would be stale.
func (j *Judge) Turn(store string) (end func()) {
	turn := &j.turns[crc32.ChecksumIEEE([]byte(store))%uint32(len(j.turns))]
	turn.Lock()
	return turn.Unlock
}

// Conform checks the names and values in edits for a store, and returns them in canonical form.
func (j *Judge) Conform(store *config.Store, edits []configtree.Edit) ([]configtree.Edit, error) {
	schema, err := j.Of(store)
	if err != nil {
		return nil, err
	}
	return schema.Conform(edits)
}

// Try returns the tree that a store's schema makes of a proposal. A candidate has to meet the
// constraints that span nodes only when it is committed.
func (j *Judge) Try(p *config.Proposal) (*configtree.Node, error) {
	schema, err := j.Of(p.Store)
	switch {
	case err != nil || p.Store.Schema == nil:
		return p.Tree, err
	case p.RollsBack():
		return schema.Adopt(p.Tree)
	}
	tree := p.Tree
	if len(p.Edits) > 0 {
		tree, err = schema.Settle(p.Before, tree, p.Edits)
	}
	if err != nil || !p.Commits {
		return tree, err
	}
	return tree, schema.Validate(p.Start.Tree, tree)
}

// Decide gives a command that has a config.Subject its edits and its verdict.
func (j *Judge) Decide(configs *config.State, actor string, command *statepb.ConfigCommand, edits []configtree.Edit) error {
	name, _ := config.Subject(command)
	store := configs.Store(name)
	edits, err := j.Conform(store, edits)
	if err != nil {
		return err
	}
	command.Edits, command.Verdict = configtree.AppendEdits(nil, edits...), &statepb.Verdict{Schema: store.Schema.GetRevision()}
	p, err := configs.Propose(actor, command, edits)
	if p == nil || err != nil {
		return err
	}
	tree, err := j.Try(p)
	if err == nil {
		command.Verdict = p.Verdict(tree)
	}
	return err
}
