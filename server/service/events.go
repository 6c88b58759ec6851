package service

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/server/replica"
)

// eventsPerMessage keeps each message of a catch-up small.
const eventsPerMessage = 1024

// Events serves api.Events.
type Events struct{ *Core }

// Watch streams events from this server's own copy.
func (s Events) Watch(request *api.WatchRequest, stream grpc.ServerStreamingServer[api.WatchResponse]) error {
	interest := replica.Interest{Topic: request.Topic, Key: request.Key}
	if _, known := api.Event_Topic_name[int32(request.Topic)]; !known || (request.Topic == api.Event_all && request.Key != "") {
		return api.Errorf(api.Error_invalid, "give a known topic, such as host or lock, with any key")
	}
	after := request.GetAfter()
	if request.After == nil {
		after = s.Replica.View().Revision()
	}
	started := false
	return s.follow(stream.Context(), interest, func(quiet bool) error {
		events, upTo, complete := s.Replica.EventsSince(after, interest)
		switch {
		case !complete && started:
			return api.Errorf(api.Error_slow_watcher, "the watch fell behind: the events after revision %d are gone from this server", after)
		case !complete:
			return api.Errorf(api.Error_compacted, "the events after revision %d are no longer kept; read the state, and watch from its revision", after)
		case !started:
			started = true
			if err := stream.Send(&api.WatchResponse{Revision: after}); err != nil {
				return err
			}
		}
		after = upTo
		for batch := range slices.Chunk(events, eventsPerMessage) {
			if err := stream.Send(describeEvents(batch)); err != nil {
				return err
			}
		}
		if quiet {
			return stream.Send(&api.WatchResponse{Revision: after})
		}
		return nil
	})
}

func describeEvents(events []txn.Event) *api.WatchResponse {
	response := &api.WatchResponse{Revision: events[len(events)-1].Revision}
	for _, e := range events {
		response.Events = append(response.Events, &api.Event{
			Revision: e.Revision, Time: timestamppb.New(time.Unix(0, e.Wall)), Topic: e.Topic,
			Key: e.Key, Kind: e.Kind, Detail: e.Detail, Actor: e.Actor, Token: e.Token,
		})
	}
	return response
}

// follow drives a watch: it calls send now, after each event of interest, and, with quiet set, once
// a period so that the watcher can tell this server is alive. A server that has lost the leader
// ends the watch, which then resumes on another.
func (c *Core) follow(ctx context.Context, interest replica.Interest, send func(quiet bool) error) error {
	changed, stop := c.Replica.Subscribe(interest)
	defer stop()
	ticker := time.NewTicker(limits.WatchHeartbeat)
	defer ticker.Stop()
	for quiet, leaderless := false, 0; ; {
		if err := send(quiet); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
			quiet = false
		case <-ticker.C:
			quiet = true
			if leadership, _ := c.Replica.Leadership(); leadership.LeaderID != "" {
				leaderless = 0
			} else if leaderless++; leaderless > 1 {
				return api.Errorf(api.Error_unavailable, "this server has no leader")
			}
		}
	}
}
