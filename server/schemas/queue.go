package schemas

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/controller"
	"github.com/muster-fleet/muster/server/replica"
)

// Lead is the controller's loop that judges queued edits once the lock is reserved for them.
func (j *Judge) Lead(ctx context.Context, term *controller.Term) {
	changed, stop := term.Subscribe(replica.Interest{Topic: api.Event_config})
	defer stop()
	for {
		var retry <-chan time.Time
		if !j.settleAll(ctx, term) {
			retry = time.After(limits.SchemaRetry)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// settleAll reports whether every verdict was committed.
func (j *Judge) settleAll(ctx context.Context, term *controller.Term) bool {
	var (
		running sync.WaitGroup
		failed  atomic.Bool
	)
	configs := term.View().Configs
	for store := range configs.Reserved() {
		running.Go(func() {
			if _, err := term.Commit(ctx, &statepb.Command{Op: &statepb.Command_Config{Config: j.Grant(configs, store)}}); err != nil {
				failed.Store(true)
			}
		})
	}
	running.Wait()
	return !failed.Load()
}

// Grant returns the command that settles the reservation of a store's lock.
func (j *Judge) Grant(configs *config.State, store string) *statepb.ConfigCommand {
	grant, p := configs.ProposeGrant(store)
	command := &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Grant{Grant: grant}}
	if p == nil {
		return command
	}
	tree, err := j.tryQueued(p)
	if err == nil {
		if command.Verdict = p.Verdict(tree); len(command.Verdict.Amendment) <= limits.RequestBytes {
			return command
		}
		err = api.Errorf(api.Error_too_large, "the schema would change more of the store than fits in one request")
	}
	grant.Refusal, command.Verdict = api.AsError(err), p.Verdict(p.Tree)
	return command
}

// tryQueued is Try for edits that have waited. They conflict if they break a constraint that they
// would not have broken when they were written, even if they are only for the candidate.
func (j *Judge) tryQueued(p *config.Proposal) (*configtree.Node, error) {
	schema, err := j.Of(p.Store)
	if err != nil || p.Base == nil || p.Base == p.Start {
		return j.Try(p)
	}
	if conflicts := schema.Conflicts(p.Base.Tree, p.Before, p.Edits); conflicts != nil {
		return nil, p.Conflict(conflicts...)
	}
	if p.RollsBack() {
		return j.Try(p)
	}
	now := *p
	now.Commits = true
	tree, err := j.Try(&now)
	if err != nil {
		then, refusal := now, api.AsError(err)
		then.Start, then.Before = p.Base, p.Base.Tree
		if then.Tree, err = configtree.Apply(then.Before, p.Edits...); err == nil {
			_, err = j.Try(&then)
		}
		if !refusal.EqualVT(api.AsError(err)) {
			refusal.Code, refusal.Message = api.Error_edit_conflict, p.Conflict().Message+refusal.Message
			return nil, refusal
		}
		if tree, err = j.Try(p); err != nil {
			return nil, err
		}
	}
	// Choosing a case, or making a when false, must not take out what was written meanwhile.
	for displaced := range configtree.Diff(p.Tree, tree) {
		if path := displaced.Path; displaced.After == nil && p.Before.Get(path) != nil && configtree.Writes(p.Base.Tree.Get(path), displaced.Before) {
			return nil, p.Conflict(path)
		}
	}
	return tree, nil
}
