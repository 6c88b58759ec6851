package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

const (
	// watchSilence is how long a watch waits on a server that has missed its heartbeats.
	watchSilence = 5 * limits.WatchHeartbeat
	resumePause  = 20 * time.Millisecond
)

// Watch yields events in order, with no gap or repeat, through any change of server or outage.
// It ends with an error: ctx's cause, or ErrCompacted or ErrSlowWatcher if events that it needs
// are gone, in which case read the state and watch from its revision.
func (c *Client) Watch(ctx context.Context, request *api.WatchRequest) iter.Seq2[*api.Event, error] {
	return func(yield func(*api.Event, error) bool) {
		request := request.CloneVT()
		open := func(ctx context.Context) (api.Events_WatchClient, error) {
			return api.NewEventsClient(c.conn).Watch(ctx, request)
		}
		for response, err := range resume(ctx, c, open) {
			if err != nil {
				yield(nil, err)
				return
			}
			request.After = &response.Revision
			for _, event := range response.Events {
				if !yield(event, nil) {
					return
				}
			}
		}
	}
}

// AwaitChange returns once a key of a topic (any key, if empty) may have changed after a revision.
func (c *Client) AwaitChange(ctx context.Context, topic api.Event_Topic, key string, after uint64) error {
	for _, err := range c.Watch(ctx, &api.WatchRequest{Topic: topic, Key: key, After: &after}) {
		if errors.Is(err, ErrCompacted) || errors.Is(err, ErrSlowWatcher) {
			return nil
		}
		return err
	}
	return nil
}

// resume yields the messages of a server's stream, and calls open again whenever that breaks or
// misses its heartbeats. It ends with the first error that trying again would not mend.
func resume[M any](ctx context.Context, c *Client, open func(context.Context) (grpc.ServerStreamingClient[M], error)) iter.Seq2[*M, error] {
	// attempt returns nil when the consumer has had enough.
	attempt := func(yield func(*M, error) bool) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		silence := time.AfterFunc(watchSilence, cancel)
		defer silence.Stop()
		stream, err := open(ctx)
		for err == nil {
			var message *M
			silence.Reset(watchSilence)
			if message, err = stream.Recv(); err == nil {
				if silence.Stop(); !yield(message, nil) {
					return nil
				}
			}
		}
		return err
	}
	return func(yield func(*M, error) bool) {
		for {
			failure := api.AsError(attempt(yield))
			if failure == nil {
				return
			}
			if !failure.Code.Transient() && failure.Code != api.Error_cancelled {
				yield(nil, failure)
				return
			}
			select {
			case <-time.After(resumePause):
			case <-ctx.Done():
				yield(nil, context.Cause(ctx))
				return
			case <-c.conn.Context().Done():
				yield(nil, context.Cause(c.conn.Context()))
				return
			}
		}
	}
}
