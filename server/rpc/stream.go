package rpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/server/replica"
	"github.com/muster-fleet/muster/server/service"
)

// batchStream is one client's api.Stream.
type batchStream struct {
	server     *Server
	stream     grpc.BidiStreamingServer[api.Calls, api.Replies]
	caller     *api.Caller
	credential *nodepb.Passport
	replies    *wire.Outbox[*api.Reply]
	workers    *workers
	pinged     atomic.Bool
	// unanswered counts calls until their replies are written, so it bounds a client that does not read.
	unanswered atomic.Int64

	mu      sync.Mutex
	waiting map[uint64]*context.CancelFunc
}

// Open serves the batched stream.
func (s *Server) Open(stream grpc.BidiStreamingServer[api.Calls, api.Replies]) error {
	ctx := stream.Context()
	credential, err := passportOf(ctx)
	if err != nil {
		return err
	}
	b := &batchStream{
		server: s, stream: stream, caller: service.CallOf(ctx).Caller, credential: credential,
		replies: wire.NewOutbox[*api.Reply](), workers: newWorkers(ctx), waiting: map[uint64]*context.CancelFunc{},
	}
	failed := make(chan error, 2)
	go func() { failed <- b.send(ctx) }()
	go func() { failed <- b.receive(ctx) }()
	if err := <-failed; !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (b *batchStream) receive(ctx context.Context) error {
	for {
		frame, err := b.stream.Recv()
		if err != nil {
			return err
		}
		for _, call := range frame.Calls {
			if b.unanswered.Add(1) > 2*limits.CallsPerStream {
				return api.Errorf(api.Error_busy, "the client sends calls and does not read their replies")
			}
			b.start(ctx, call, frame.Acknowledged)
		}
		for _, sequence := range frame.Cancels {
			b.swapWaiting(sequence, nil)
		}
		if len(frame.Calls) == 0 && len(frame.Cancels) == 0 {
			b.pinged.Store(true)
			b.replies.Nudge()
		}
	}
}

func (b *batchStream) start(ctx context.Context, call *api.Call, acknowledged uint64) {
	m := b.server.methods[call.Method]
	if m == nil {
		b.reply(call, nil, api.Errorf(api.Error_not_found, "this server has no method %.100q; it may be older than the client", call.Method))
		return
	}
	// A renewal is never refused: a client that is busy must still keep its locks.
	if b.unanswered.Load() > limits.CallsPerStream && m.name != api.Locks_RenewSession_FullMethodName {
		b.reply(call, nil, api.Errorf(api.Error_busy, "this connection has %d calls in progress, which is the limit", limits.CallsPerStream))
		return
	}
	r := &request{
		method: m, payload: call.Request, stale: call.Stale, caller: b.caller,
		passport: &nodepb.Passport{TokenHash: b.credential.TokenHash, Node: b.credential.Node},
	}
	if call.Client != 0 {
		r.passport.Origin = &statepb.Origin{Client: call.Client, Sequence: call.Sequence, Acknowledged: acknowledged}
	}
	if !m.rule.Waits {
		b.workers.run(func() {
			response, err := b.server.call(ctx, r)
			b.reply(call, response, err)
		})
		return
	}
	wait, cancel := context.WithCancel(ctx)
	b.swapWaiting(call.Sequence, &cancel)
	b.workers.run(func() {
		defer cancel()
		response, err := b.server.call(wait, r)
		b.mu.Lock()
		current := b.waiting[call.Sequence] == &cancel
		if current {
			delete(b.waiting, call.Sequence)
		}
		b.mu.Unlock()
		if current {
			b.reply(call, response, err)
		} else {
			b.unanswered.Add(-1)
		}
	})
}

// swapWaiting ends the wait that a cancel, or a retry of the same call, has made pointless.
func (b *batchStream) swapWaiting(sequence uint64, cancel *context.CancelFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if earlier := b.waiting[sequence]; earlier != nil {
		(*earlier)()
		delete(b.waiting, sequence)
	}
	if cancel != nil {
		b.waiting[sequence] = cancel
	}
}

func (b *batchStream) reply(call *api.Call, response []byte, err error) {
	b.replies.Put(&api.Reply{Sequence: call.Sequence, Response: response, Error: api.AsError(err)})
}

func (b *batchStream) send(ctx context.Context) error {
	serversChanged, unsubscribe := b.server.Replica.Subscribe(replica.Interest{Topic: api.Event_server})
	defer unsubscribe()
	announcement, leaderChanged := b.server.announce()
	frame := &api.Replies{Announcement: announcement}
	for {
		if pinged := b.pinged.Swap(false); pinged || len(frame.Replies) > 0 || frame.Announcement != nil {
			if err := b.stream.Send(frame); err != nil {
				return err
			}
			b.unanswered.Add(-int64(len(frame.Replies)))
		}
		frame = &api.Replies{}
		select {
		case <-b.replies.Ready():
			frame.Replies = b.replies.Take()
		case <-leaderChanged:
			frame.Announcement, leaderChanged = b.server.announce()
		case <-serversChanged:
			frame.Announcement, leaderChanged = b.server.announce()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// announce returns this server's view of the cluster, and a channel that closes when the leader changes.
func (s *Server) announce() (*api.Announcement, <-chan struct{}) {
	leadership, changed := s.Replica.Leadership()
	announcement := &api.Announcement{Server: s.Self.ID, Term: leadership.Term, Leader: leadership.LeaderID, Addresses: map[string]string{}}
	for _, server := range s.Replica.View().Access.Servers() {
		announcement.Addresses[server.Id] = server.Address
	}
	return announcement, changed
}
