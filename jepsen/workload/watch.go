package workload

import (
	"context"
	"errors"
	"time"

	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

var watchWorkload = Workload{
	Name: "watch",
	Roles: []Role{
		{Play: writeWatched},
		{Play: writeWatched, Pinned: true},
		{Play: watchStore},
		{Play: watchStore, Pinned: true},
	},
	Final: []Step{func(ctx context.Context, w *Worker, _ *testbed.Bed) error { return auditStores(ctx, w, "watch") }},
	Quota: check.Quota{Least: 10, Kinds: []string{check.ConfigWrite, check.WatchStream}},
	Check: check.Watch,
}

// longestWatch outlasts the silence after which a watch moves to another server.
const longestWatch = 8 * time.Second

func writeWatched(ctx context.Context, w *Worker) {
	store, name := w.store("watch")
	_ = writeLeaf(ctx, w, store, name, client.WriteOptions{}) // The history has the error.
	w.Rest(ctx, commitPause)
}

// watchStore starts now or at some earlier revision, and then resumes from wherever it has got to.
func watchStore(ctx context.Context, w *Worker) {
	store, name := w.store("watch")
	var after *uint64
	if w.OneIn(2) {
		after = new(w.Random.Uint64N(20))
	}
	for present := name; present == name && w.Rest(ctx, 200*time.Millisecond); _, present = w.store("watch") {
		patience := w.Up(longestWatch / 16)
		if w.OneIn(4) {
			patience = w.Up(longestWatch)
		}
		after = watchOnce(ctx, w, store, name, after, patience)
	}
}

func watchOnce(ctx context.Context, w *Worker, store *client.Config, name string, after *uint64, patience time.Duration) (reached *uint64) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var stream check.Stream
	if reached = after; after != nil {
		stream.After = *after
	}
	call := w.Begin(check.WatchStream, name, nil)
	for update, err := range store.Watch(ctx, check.Watched, after) {
		switch {
		case err != nil && len(stream.Updates) > 0 && errors.Is(err, context.Cause(ctx)):
			call.End(stream, nil)
		case err != nil:
			call.End(stream, err)
		case reached == nil:
			stream.After, reached = update.Revision, &update.Revision
		default:
			stream.Updates = append(stream.Updates, check.Commit{Revision: update.Revision, Reason: update.Reason, Written: written(update)})
			reached = &update.Revision
		}
	}
	return reached
}
