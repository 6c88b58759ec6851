package netconf

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/beevik/etree"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/yang"
)

const (
	// confirmTimeout is the default of RFC 6241.
	confirmTimeout = 600 * time.Second
	// reasonFormat tells the history, and netconf-config-change, which session made a commit.
	reasonFormat = "NETCONF session %d"
)

func (s *session) tree(state *fsm.State, d datastore) *configtree.Node {
	store := state.Configs.Store(s.store)
	if d == candidate {
		return state.Configs.Candidate(store)
	}
	return store.Running.Tree
}

// edits reads a <config>. The leader judges modelled data again, so for that this server's copy
// will do even if it is behind. Only the latest can refuse, or give the types of other data.
func (s *session) edits(ctx context.Context, config *etree.Element, operation yang.Operation, target datastore) ([]*api.ConfigEdit, error) {
	readIn := func(state *fsm.State) ([]*api.ConfigEdit, error) {
		schema, err := s.schemaIn(state)
		if err != nil {
			return nil, err
		}
		edits, err := schema.Edits(config, operation, s.tree(state, target))
		if err != nil {
			return nil, err
		}
		if !state.Configs.Store(s.store).Exists() && s.tree(state, target).Len() == 0 {
			// NETCONF has no store that is missing, only one that is empty.
			edits = append([]configtree.Edit{{Op: configtree.Merge, Value: configtree.NewMap()}}, edits...)
		}
		return configtree.Split(edits, math.MaxInt), nil
	}
	if view := s.rpc.Replica.View(); config.SelectElement("store") == nil && view.Configs.Store(s.store).Exists() {
		if edits, err := readIn(view); err == nil {
			return edits, nil
		}
	}
	state, _, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	return readIn(state)
}

func (s *session) editConfig(ctx context.Context, c *call) error {
	target, targetErr := c.datastore("target")
	operation, operationErr := c.choice("default-operation", string(yang.Merge), string(yang.Replace), string(yang.None))
	test, testErr := c.choice("test-option", "test-then-set", "set", "test-only")
	onError, onErrorErr := c.choice("error-option", "stop-on-error", "rollback-on-error", "continue-on-error")
	if err := cmp.Or(targetErr, operationErr, testErr, onErrorErr, c.need("config")); err != nil {
		return err
	}
	if onError == "continue-on-error" {
		return failure(notSupported, "an edit is made whole or not at all, so there is no continue-on-error")
	}
	edits, err := s.edits(ctx, c.parameters["config"], yang.Operation(operation), target)
	if err != nil {
		return err
	}
	if test == "test-only" {
		return s.try(ctx, target, edits)
	}
	return s.write(ctx, target, edits)
}

func (s *session) write(ctx context.Context, target datastore, edits []*api.ConfigEdit) error {
	if target == running {
		return s.writeRunning(ctx, &api.WriteConfigRequest{Edits: edits, Options: s.options()})
	}
	return s.underLock(ctx, func(token uint64) error {
		_, err := s.configs.EditCandidate(ctx, &api.EditCandidateRequest{Store: s.store, Token: token, Edits: edits})
		s.claim.edited = s.claim.edited || err == nil || api.HasCode(err, api.Error_outcome_unknown)
		return err
	})
}

func (s *session) writeRunning(ctx context.Context, request *api.WriteConfigRequest) error {
	if err := s.mayWrite(ctx); err != nil {
		return err
	}
	if request.Store, request.Wait = s.store, durationpb.New(0); s.claim == nil {
		_, err := s.configs.WriteConfig(ctx, request)
		return err
	}
	return s.underLock(ctx, func(token uint64) error {
		request.Token = token
		commit, err := s.configs.WriteConfig(ctx, request)
		if err == nil {
			s.committed(commit)
		}
		return err
	})
}

func (s *session) options() *api.CommitOptions {
	return &api.CommitOptions{Reason: fmt.Sprintf(reasonFormat, s.id)}
}

// try refuses edits of a datastore, which may be none, that would leave it invalid.
func (s *session) try(ctx context.Context, d datastore, edits []*api.ConfigEdit) error {
	state, _, err := s.read(ctx)
	if err != nil {
		return err
	}
	// A commit that awaits confirmation says nothing of whether the data is valid.
	store, options := state.Configs.Store(s.store), &api.CommitOptions{}
	if store.Revert != nil {
		options.Netconf = &api.CommitOptions_Netconf{Session: store.Revert.Session, PersistId: store.Revert.Persist}
	}
	if s.followIn(state); d == candidate && edits == nil && s.claim != nil && s.claim.Token != 0 {
		_, err = s.configs.ValidateCandidate(ctx, &api.CommitCandidateRequest{Store: s.store, Token: s.claim.Token, Options: options})
		return err
	}
	if tree := s.tree(state, d); tree != store.Running.Tree {
		edits = append([]*api.ConfigEdit{{Op: api.ConfigEdit_replace, Value: tree.Value()}}, edits...)
	}
	if edits != nil {
		_, err = s.configs.PreviewConfig(ctx, &api.WriteConfigRequest{Store: s.store, Edits: edits, Options: options})
	}
	return err
}

func (s *session) validate(ctx context.Context, c *call) error {
	if config := c.inline(); config != nil {
		edits, err := s.edits(ctx, config, yang.Replace, running)
		if err != nil {
			return err
		}
		return s.try(ctx, running, edits)
	}
	source, err := c.datastore("source")
	if err != nil {
		return err
	}
	return s.try(ctx, source, nil)
}

func (s *session) copyConfig(ctx context.Context, c *call) error {
	target, err := c.datastore("target")
	if err != nil {
		return err
	}
	if config := c.inline(); config != nil {
		return s.replace(ctx, target, config)
	}
	switch source, err := c.datastore("source"); {
	case err != nil:
		return err
	case source == target:
		return failure(invalidValue, "the source and the target are both %s", source)
	case target == candidate:
		return s.discard(ctx)
	}
	return s.commitWith(ctx, s.options())
}

func (s *session) deleteConfig(ctx context.Context, c *call) error {
	target, err := c.datastore("target")
	if err != nil {
		return err
	}
	if target == running {
		return failure(invalidValue, "running cannot be deleted; copy an empty <config> to it instead").about("target", "")
	}
	return s.replace(ctx, target, etree.NewElement("config"))
}

func (s *session) replace(ctx context.Context, target datastore, config *etree.Element) error {
	edits, err := s.edits(ctx, config, yang.Replace, target)
	if err != nil {
		return err
	}
	return s.write(ctx, target, edits)
}

func (s *session) commit(ctx context.Context, c *call) error {
	seconds, err := c.number("confirm-timeout", 1)
	if err != nil {
		return err
	}
	options := s.options()
	options.Netconf = &api.CommitOptions_Netconf{Session: s.id, Persist: c.text("persist"), PersistId: c.text("persist-id")}
	if c.has("confirmed") || c.has("confirm-timeout") || c.has("persist") {
		// A client that forgot <confirmed/> counts on a revert that would not come.
		if err := c.need("confirmed"); err != nil {
			return err
		}
		options.ConfirmWithin = durationpb.New(cmp.Or(time.Duration(seconds)*time.Second, confirmTimeout))
	}
	return s.commitWith(ctx, options)
}

func (s *session) commitWith(ctx context.Context, options *api.CommitOptions) error {
	return s.underLock(ctx, func(token uint64) error {
		commit, err := s.configs.CommitCandidate(ctx, &api.CommitCandidateRequest{Store: s.store, Token: token, Options: options})
		if err == nil {
			s.committed(commit)
		}
		return err
	})
}

func (s *session) cancelCommit(ctx context.Context, c *call) error {
	state, _, err := s.read(ctx)
	if err != nil {
		return err
	}
	store := state.Configs.Store(s.store)
	switch revert := store.Revert; {
	case c.has("persist-id") && c.text("persist-id") != revert.GetPersist():
		return failure(invalidValue, "no unconfirmed commit has that persist-id").about("persist-id", "")
	case revert == nil:
		return failure(operationFailed, "no commit awaits confirmation")
	case revert.Persist != "" && !c.has("persist-id"):
		return c.need("persist-id")
	case revert.Persist == "" && revert.Session != s.id:
		return failure(inUse, "the unconfirmed commit is that of another session, by %s", revert.Author)
	}
	options := s.options()
	options.IfRevision = new(store.Running.Number)
	return s.writeRunning(ctx, &api.WriteConfigRequest{Rollback: new(store.Revert.To), Options: options})
}

func (s *session) discardChanges(ctx context.Context, _ *call) error { return s.discard(ctx) }

func (s *session) discard(ctx context.Context) error {
	if s.claim == nil {
		// With no lock there is no candidate, and so nothing to do but refuse.
		return cmp.Or(s.mayWrite(ctx), s.checkFree(ctx))
	}
	return s.underLock(ctx, func(token uint64) error {
		_, err := s.configs.DiscardCandidate(ctx, &api.DiscardCandidateRequest{Store: s.store, Token: token})
		s.claim.edited = s.claim.edited && err != nil
		return err
	})
}
