package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

var configWorkload = Workload{
	Name: "config",
	Roles: []Role{
		{Play: writeConfig},
		{Play: writeConfig, Pinned: true},
		{Play: editUnderLock},
		{Play: editUnderLock, Pinned: true},
		{Play: readConfig},
		{Play: readConfig, Pinned: true},
	},
	Final: []Step{func(ctx context.Context, w *Worker, _ *testbed.Bed) error { return auditStores(ctx, w, "config") }},
	Quota: check.Quota{Least: 10, Kinds: []string{check.ConfigWrite, check.ConfigCommit, check.ConfigRead}},
	Check: check.Config,
}

const (
	// commitPause keeps a store's commits within the history that it keeps, which the audit reads.
	commitPause = 60 * time.Millisecond
	longestEdit = 40 * time.Millisecond
)

// store returns the present store of a workload, and its name.
func (w *Worker) store(workload string) (*client.Config, string) {
	name := strings.ReplaceAll(w.Key(workload), "/", "-")
	return w.Client.Config(name), name
}

// newEdit writes its own id to one of a few leaves, and gives it as the reason too.
func (w *Worker) newEdit() (check.Edit, client.Edit) {
	edit := check.Edit{ID: w.NewID(), Leaf: w.Random.IntN(len(check.Leaves))}
	return edit, client.Replace(check.Leaves[edit.Leaf], edit.ID)
}

func writeConfig(ctx context.Context, w *Worker) {
	store, name := w.store("config")
	options := client.WriteOptions{Priority: w.Random.Uint32N(3)}
	if w.OneIn(3) {
		if seen, err := readStore(ctx, w, store, name); err == nil {
			options.IfRevision = &seen.Revision
		}
	}
	_ = writeLeaf(ctx, w, store, name, options) // The history has the error.
	w.Rest(ctx, commitPause)
}

func writeLeaf(ctx context.Context, w *Worker, store *client.Config, name string, options client.WriteOptions) error {
	edit, change := w.newEdit()
	edit.IfRevision, options.Reason = options.IfRevision, edit.ID
	return w.Do(ctx, check.ConfigWrite, name, edit, func(ctx context.Context) (any, error) {
		commit, err := store.Write(ctx, options, change)
		edit.Revision = commit.GetRevision()
		return edit, err
	})
}

// editUnderLock uses a random choice of the capabilities. It may abandon its edit, or carry on
// after it has been told that the lock is lost.
func editUnderLock(ctx context.Context, w *Worker) {
	defer w.Rest(ctx, commitPause)
	store, name := w.store("config")
	edit, change := w.newEdit()
	options := client.EditOptions{Priority: w.Random.Uint32N(3), UnlockAfterCommit: w.OneIn(2), TTL: shortestLease + w.Up(leaseSpread), Wait: callTimeout}
	if w.OneIn(3) {
		options.Timeout = time.Millisecond + w.Up(longestEdit)
	}
	if w.OneIn(2) {
		options.Edits = []client.Edit{change}
	}
	var lock *client.ConfigLock
	if w.Do(ctx, check.ConfigLock, name, edit, func(ctx context.Context) (_ any, err error) {
		lock, err = store.Lock(ctx, options)
		return nil, err
	}) != nil {
		return
	}
	defer func() {
		_ = w.Do(context.WithoutCancel(ctx), check.ConfigUnlock, name, edit, func(ctx context.Context) (any, error) { return nil, lock.Unlock(ctx) })
	}()
	seen, err := readStore(ctx, w, store, name)
	if err != nil || !w.Rest(ctx, longestEdit) {
		return
	}
	// A session that its client has given up on may still be alive in the cluster.
	cause := context.Cause(lock.Context())
	edit.Base, edit.Lost = seen.Revision, errors.Is(cause, client.ErrPreempted) || errors.Is(cause, client.ErrHoldTimeout)
	if w.Do(ctx, check.ConfigEdit, name, edit, func(ctx context.Context) (any, error) { return nil, lock.Edit(ctx, change) }) != nil || w.OneIn(4) {
		return
	}
	_ = w.Do(ctx, check.ConfigCommit, name, edit, func(ctx context.Context) (any, error) {
		commit, err := lock.Commit(ctx, client.CommitOptions{Reason: edit.ID})
		edit.Revision = commit.GetRevision()
		return edit, err
	})
}

func readConfig(ctx context.Context, w *Worker) {
	store, name := w.store("config")
	_, _ = readStore(ctx, w, store, name)
	w.Rest(ctx, commitPause/2)
}

func readStore(ctx context.Context, w *Worker, store *client.Config, name string) (seen check.Tree, err error) {
	err = w.Do(ctx, check.ConfigRead, name, nil, func(ctx context.Context) (_ any, err error) {
		var tree map[string]map[string]string
		if seen.Revision, err = store.Get(ctx, "", &tree); errors.Is(err, client.ErrNotFound) {
			err = nil
		}
		for i, path := range check.Leaves {
			parent, leaf, _ := strings.Cut(path[1:], "/")
			seen.Values[i] = tree[parent][leaf]
		}
		return seen, err
	})
	return seen, err
}

// auditStores commits once more, waits until the dead have lost their locks, and records what
// each store of a workload has committed.
func auditStores(ctx context.Context, w *Worker, workload string) error {
	store, name := w.store(workload)
	if err := writeLeaf(ctx, w, store, name, client.WriteOptions{}); err != nil {
		return err
	}
	stores, err := w.Client.Stores(ctx)
	for _, described := range stores {
		if !strings.HasPrefix(described.Name, workload+"-") {
			continue
		}
		if described.Holder != nil {
			return fmt.Errorf("every client has gone, but a store is locked: %v", described)
		}
		call := w.Begin(check.ConfigAudit, described.Name, nil)
		commits, auditErr := audit(ctx, w.Client.Config(described.Name))
		call.End(commits, auditErr)
		err = errors.Join(err, auditErr)
	}
	return err
}

// audit takes the commits from the history, and what each changed from a watch.
func audit(ctx context.Context, store *client.Config) (commits []check.Commit, err error) {
	revisions, err := store.History(ctx, 0)
	if err != nil {
		return nil, err
	}
	for _, revision := range slices.Backward(revisions) {
		commits = append(commits, check.Commit{Revision: revision.Revision, Reason: revision.Reason})
	}
	next := 0
	for update, err := range store.Watch(ctx, "", new(uint64(0))) {
		if err != nil {
			return nil, err
		}
		if update.Revision != commits[next].Revision {
			return nil, fmt.Errorf("a watch gave revision %d where the history has %d", update.Revision, commits[next].Revision)
		}
		if commits[next].Written = written(update); next == len(commits)-1 {
			break
		}
		next++
	}
	return commits, nil
}

// written returns the ids that a revision wrote, at any depth.
func written(update *api.ConfigUpdate) (ids []string) {
	for _, change := range update.Changes {
		var leaf string
		var leaves map[string]string
		if json.Unmarshal(change.After.GetJson(), &leaves) != nil {
			_ = json.Unmarshal(change.After.GetJson(), &leaf) // Anything else is an empty id, which nobody wrote.
			ids = append(ids, leaf)
		}
		ids = slices.AppendSeq(ids, maps.Values(leaves))
	}
	return ids
}
