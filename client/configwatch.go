package client

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

// Watch yields each revision above after that changes the subtree at path, in order, with no gap
// or repeat, through any change of server or outage. If after is nil it starts now, and first
// yields the revision with its Value and no changes. It ends with an error: ctx's cause, or
// ErrCompacted or ErrSlowWatcher if revisions that it needs are gone.
func (s *Config) Watch(ctx context.Context, path string, after *uint64) iter.Seq2[*api.ConfigUpdate, error] {
	return func(yield func(*api.ConfigUpdate, error) bool) {
		request := &api.WatchConfigRequest{Store: s.name, Path: path, After: after}
		open := func(ctx context.Context) (api.Configs_WatchConfigClient, error) {
			return s.configs.WatchConfig(ctx, request)
		}
		for update, err := range resume(ctx, s.client, open) {
			if err != nil {
				yield(nil, err)
				return
			}
			wanted := request.After == nil || len(update.Changes) > 0
			if request.After = new(update.Revision); wanted && !yield(update, nil) {
				return
			}
		}
	}
}

// Cached is a subtree of a store, kept up to date in memory and decoded into a T.
type Cached[T any] struct {
	store   *Config
	path    string
	current atomic.Pointer[Version[T]]
}

// Version is the subtree as one revision left it. Its Value is shared, and must not be changed.
type Version[T any] struct {
	Value    T
	Revision uint64
	// Err is set while the subtree is missing (ErrNotFound) or does not decode, and once the watch
	// has ended. Value and Revision are then the last good ones, so a bad commit takes nothing down.
	Err error

	superseded chan struct{}
}

// Superseded is closed when the cache has a later version. After the watch has ended it never is.
func (v *Version[T]) Superseded() <-chan struct{} { return v.superseded }

// Cache reads the subtree at path, and keeps it up to date until ctx ends or the client is closed.
// If the watch falls behind, it reads the subtree again by itself.
func Cache[T any](ctx context.Context, store *Config, path string) (*Cached[T], error) {
	parsed, err := configtree.RequestPath(path)
	if err != nil {
		return nil, err
	}
	c := &Cached[T]{store: store, path: path}
	c.current.Store(&Version[T]{superseded: make(chan struct{})})
	tree, revision, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	go func() {
		err := c.follow(ctx, parsed, tree, revision)
		for ctx.Err() == nil && (transient(err) || errors.Is(err, ErrCompacted) || errors.Is(err, ErrSlowWatcher) || errors.Is(err, ErrNotFound)) {
			if tree, revision, err = c.load(ctx); err == nil {
				err = c.follow(ctx, parsed, tree, revision)
			}
		}
		c.fail(err)
	}()
	return c, nil
}

// Load returns the latest version. It makes no request and takes no lock.
func (c *Cached[T]) Load() *Version[T] { return c.current.Load() }

// load asks the leader, so that the cache starts with every commit that came before it.
func (c *Cached[T]) load(ctx context.Context) (tree *configtree.Node, revision uint64, err error) {
	described, err := c.store.Describe(ctx)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, 0, err
	}
	if tree, err = c.store.tree(ctx, c.path, described.GetRevision()); err == nil {
		c.publish(tree, described.GetRevision())
	}
	return tree, described.GetRevision(), err
}

func (c *Cached[T]) follow(ctx context.Context, path configtree.Path, tree *configtree.Node, revision uint64) error {
	for update, err := range c.store.Watch(ctx, c.path, &revision) {
		if err == nil {
			tree, err = configtree.Follow(tree, path, update.Changes)
		}
		if err != nil {
			return err
		}
		c.publish(tree, update.Revision)
	}
	return nil
}

func (c *Cached[T]) publish(tree *configtree.Node, revision uint64) {
	next := &Version[T]{Revision: revision}
	if tree == nil || revision == 0 {
		c.fail(api.Errorf(api.Error_not_found, "store %s has nothing at %q", c.store.name, c.path))
	} else if err := c.store.decode(c.path, tree.JSON(), &next.Value); err != nil {
		c.fail(err)
	} else {
		c.swap(next)
	}
}

func (c *Cached[T]) fail(err error) {
	last := c.Load()
	c.swap(&Version[T]{Value: last.Value, Revision: last.Revision, Err: err})
}

func (c *Cached[T]) swap(next *Version[T]) {
	next.superseded = make(chan struct{})
	close(c.current.Swap(next).superseded)
}

// tree returns the subtree at path as it was at a revision; nil if there was none.
func (s *Config) tree(ctx context.Context, path string, revision uint64) (*configtree.Node, error) {
	if revision == 0 {
		parsed, err := configtree.RequestPath(path)
		return configtree.NewMap().Get(parsed), err
	}
	response, err := s.configs.GetConfig(ctx, &api.GetConfigRequest{Store: s.name, Path: path, Revision: &revision})
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return configtree.ParseJSON(response.Value.GetJson())
}
