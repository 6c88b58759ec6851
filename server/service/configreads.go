package service

import (
	"cmp"
	"context"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/config"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/server/replica"
)

// ListStores describes every store.
func (s Configs) ListStores(ctx context.Context, _ *api.ListStoresRequest) (*api.ListStoresResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListStoresResponse{}
	for store := range state.Configs.Stores() {
		response.Stores = append(response.Stores, state.Configs.Describe(store, s.Replica.Now()))
	}
	return response, nil
}

// GetStore describes one store.
func (s Configs) GetStore(ctx context.Context, request *api.StoreRequest) (*api.Store, error) {
	configs, store, err := s.existing(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	return configs.Describe(store, s.Replica.Now()), nil
}

// GetConfig reads a value.
func (s Configs) GetConfig(ctx context.Context, request *api.GetConfigRequest) (*api.GetConfigResponse, error) {
	path, err := configtree.RequestPath(request.Path)
	if err != nil {
		return nil, err
	}
	if request.Candidate && request.Revision != nil {
		return nil, api.Errorf(api.Error_invalid, "read either the candidate or a revision")
	}
	configs, store, err := s.existing(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	revision, err := revisionOrRunning(configs, store, request.Revision)
	if err != nil {
		return nil, err
	}
	tree := revision.Tree
	if request.Candidate {
		tree = configs.Candidate(store)
	}
	if tree.Get(path) == nil {
		schema, err := s.Schemas.Of(store)
		if err != nil {
			return nil, err
		}
		path = schema.Canonical(path)
	}
	node, err := config.Find(store.Name, tree, path)
	if err != nil {
		return nil, err
	}
	return &api.GetConfigResponse{Value: node.Value(), Revision: revision.Number}, nil
}

// DiffConfig compares two revisions, or the running tree with the candidate.
func (s Configs) DiffConfig(ctx context.Context, request *api.DiffConfigRequest) (*api.ConfigDiff, error) {
	path, err := configtree.RequestPath(request.Path)
	if err != nil {
		return nil, err
	}
	configs, store, err := s.existing(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	if request.From == nil && request.To == nil {
		return difference(store.Running, configs.Candidate(store), path), nil
	}
	to, err := revisionOrRunning(configs, store, request.To)
	if err != nil {
		return nil, err
	}
	if request.From == nil {
		request.From = new(max(to.Number, 1) - 1)
		for previous := range configs.Before(store.Name, to.Number) {
			request.From = &previous.Number
			break
		}
	}
	from, err := configs.Revision(store, *request.From)
	if err != nil {
		return nil, err
	}
	return difference(from, to.Tree, path), nil
}

// PreviewConfig tries a write without making it.
func (s Configs) PreviewConfig(ctx context.Context, request *api.WriteConfigRequest) (*api.ConfigDiff, error) {
	edits, err := configtree.RequestEdits(request.Edits)
	if err := cmp.Or(err, checkWrite(request)); err != nil {
		return nil, err
	}
	state, err := s.readStore(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	if edits, err = s.Schemas.Conform(state.Configs.Store(request.Store), edits); err != nil {
		return nil, err
	}
	return s.preview(state.Configs.Preview(CallOf(ctx).Caller.Name, request, edits))
}

// ValidateCandidate tries a commit without making it.
func (s Configs) ValidateCandidate(ctx context.Context, request *api.CommitCandidateRequest) (*api.ConfigDiff, error) {
	state, err := s.readStore(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	if err := checkCommitOptions(request.Options); err != nil {
		return nil, err
	}
	return s.preview(state.Configs.PreviewCommit(CallOf(ctx).Caller.Name, request))
}

func (s Configs) preview(proposal *config.Proposal, err error) (*api.ConfigDiff, error) {
	if err != nil {
		return nil, err
	}
	tree, err := s.Schemas.Try(proposal)
	if err != nil {
		return nil, err
	}
	return difference(proposal.Store.Running, tree, nil), nil
}

// ConfigHistory lists revisions.
func (s Configs) ConfigHistory(ctx context.Context, request *api.ConfigHistoryRequest) (*api.ConfigHistoryResponse, error) {
	configs, store, err := s.existing(ctx, request.Store)
	if err != nil {
		return nil, err
	}
	response := &api.ConfigHistoryResponse{}
	for revision := range configs.History(store.Name) {
		if revision.Number == 0 || request.Limit > 0 && len(response.Revisions) == int(request.Limit) {
			break
		}
		response.Revisions = append(response.Revisions, revision.Describe())
	}
	return response, nil
}

// WatchConfig streams a subtree's changes from this server's own copy. History is part of the
// state, so every server gives the same stream, even one that has just loaded a snapshot.
func (s Configs) WatchConfig(request *api.WatchConfigRequest, stream grpc.ServerStreamingServer[api.ConfigUpdate]) error {
	path, err := configtree.RequestPath(request.Path)
	if err := cmp.Or(checkStoreName(request.Store), err); err != nil {
		return err
	}
	w := configWatch{stream: stream, store: request.Store, path: path, after: request.GetAfter()}
	first := &api.ConfigUpdate{Revision: w.after}
	if configs := s.Replica.View().Configs; request.After == nil {
		running := configs.Store(w.store).Running
		w.after, first.Revision, first.Value = running.Number, running.Number, running.Tree.Get(path).Value()
	} else if _, err := configs.Resume(w.store, w.after); err != nil {
		return err
	}
	if err := stream.Send(first); err != nil {
		return err
	}
	return s.follow(stream.Context(), replica.Interest{Topic: api.Event_config, Key: w.store}, func(quiet bool) error {
		if err := w.catchUp(s.Replica.View().Configs); err != nil || !quiet {
			return err
		}
		return w.send(&api.ConfigUpdate{Revision: w.after})
	})
}

type configWatch struct {
	stream grpc.ServerStreamingServer[api.ConfigUpdate]
	store  string
	path   configtree.Path
	after  uint64
	// skipped counts the revisions that were passed over since the last message.
	skipped int
}

func (w *configWatch) catchUp(configs *config.State) error {
	previous, err := configs.Resume(w.store, w.after)
	if api.HasCode(err, api.Error_compacted) {
		return api.Errorf(api.Error_slow_watcher, "the watch fell behind: %v", err)
	}
	if previous == nil {
		return err
	}
	for revision := range configs.Since(w.store, w.after+1) {
		changes := configtree.Describe(previous.Tree, revision.Tree, w.path)
		previous, w.after = revision, revision.Number
		if w.skipped++; changes == nil && w.skipped < limits.ConfigWatchSkips {
			continue
		}
		update := &api.ConfigUpdate{Revision: revision.Number}
		if changes != nil {
			update.Time, update.Author, update.Reason, update.Changes = revision.Describe().Time, revision.Author, revision.Reason, changes
		}
		if err := w.send(update); err != nil {
			return err
		}
	}
	return nil
}

func (w *configWatch) send(update *api.ConfigUpdate) error {
	w.skipped = 0
	return w.stream.Send(update)
}

func (s Configs) readStore(ctx context.Context, name string) (*fsm.State, error) {
	if err := checkStoreName(name); err != nil {
		return nil, err
	}
	return s.read(ctx)
}

func (s Configs) existing(ctx context.Context, name string) (*config.State, *config.Store, error) {
	state, err := s.readStore(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	store, err := state.Configs.Existing(name)
	return state.Configs, store, err
}

func revisionOrRunning(configs *config.State, store *config.Store, number *uint64) (*config.Revision, error) {
	if number == nil {
		return store.Running, nil
	}
	return configs.Revision(store, *number)
}

func difference(from *config.Revision, to *configtree.Node, path configtree.Path) *api.ConfigDiff {
	return &api.ConfigDiff{Revision: from.Number, Changes: configtree.Describe(from.Tree, to, path)}
}
