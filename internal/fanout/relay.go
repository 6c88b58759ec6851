package fanout

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

var (
	errRelayFull = api.Errorf(api.Error_busy, "the relay has its limit of %d children", limits.RelayChildren)
	errClosed    = api.Errorf(api.Error_unavailable, "the relay's server closed the stream")
)

// Relay passes the streams of other agents through this agent's connection to
// its server. Start its Server, and give it to the agent's [Link]. The zero value is ready.
type Relay struct {
	nodepb.UnimplementedRelayServer

	mu      sync.Mutex
	session *relaySession
}

// relaySession lasts as long as one trunk. The relay's lock guards it.
type relaySession struct {
	ctx     context.Context
	up      *outbox[*nodepb.Bundle_Parcel]
	tunnels map[uint64]*tunnel
	opened  uint64
}

type tunnel struct {
	down  *outbox[*nodepb.Sealed]
	close context.CancelCauseFunc
}

// open starts a trunk on conn that lasts until ctx ends, and calls failed when it breaks.
func (r *Relay) open(ctx context.Context, conn grpc.ClientConnInterface, beat time.Duration, failed func(error)) error {
	stream, err := nodepb.NewTreeClient(conn).Trunk(ctx)
	if err != nil {
		return err
	}
	s := &relaySession{ctx: ctx, up: newOutbox[*nodepb.Bundle_Parcel](limits.BranchQueueBytes), tunnels: map[uint64]*tunnel{}}
	r.mu.Lock()
	r.session = s
	r.mu.Unlock()
	// Empty bundles let the server tell a silent child from a silent relay.
	go every(ctx, beat, func() { signal(s.up.wake) })
	go func() {
		failed(s.up.pump(ctx, func(parcels []*nodepb.Bundle_Parcel) error {
			r.mu.Lock()
			children := len(s.tunnels)
			r.mu.Unlock()
			defer gather(children)
			return stream.Send(&nodepb.Bundle{Parcels: parcels})
		}))
	}()
	go func() {
		failed(drain(stream.Recv, func(bundle *nodepb.Bundle) error {
			r.distribute(s, bundle)
			return nil
		}))
	}()
	return nil
}

func (r *Relay) distribute(s *relaySession, bundle *nodepb.Bundle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range bundle.Parcels {
		switch t := s.tunnels[p.Channel]; {
		case t == nil:
		case p.Closed:
			t.close(errClosed)
		default:
			if p.Payload > 0 {
				p.Envelope.Payload = bundle.Payloads[p.Payload-1]
			}
			t.down.put(p.Envelope, p.Envelope.SizeVT())
		}
	}
}

// Tunnel serves one child.
func (r *Relay) Tunnel(stream nodepb.Relay_TunnelServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	t := &tunnel{newOutbox[*nodepb.Sealed](limits.AgentQueueBytes), cancel}
	s, channel, err := r.admit(t)
	if err != nil {
		return err
	}
	defer context.AfterFunc(s.ctx, func() { cancel(errTrunkCut) })()
	go func() {
		peer := certified(ctx)
		cancel(drain(stream.Recv, func(envelope *nodepb.Sealed) error {
			p := &nodepb.Bundle_Parcel{Channel: channel, Peer: peer, Envelope: envelope}
			peer = nil
			// A larger one could break the trunk, and with it the other children.
			if p.SizeVT() > 2*limits.ReportBytes {
				return api.Errorf(api.Error_too_large, "a report may have at most %d bytes", limits.ReportBytes)
			}
			s.up.put(p, p.SizeVT())
			return nil
		}))
		s.up.put(&nodepb.Bundle_Parcel{Channel: channel, Closed: true}, 0)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(s.tunnels, channel)
	}()
	return t.down.pump(ctx, oneByOne(stream.Send))
}

func (r *Relay) admit(t *tunnel) (*relaySession, uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.session
	if s == nil || s.ctx.Err() != nil {
		return nil, 0, errTrunkCut
	}
	if len(s.tunnels) >= limits.RelayChildren {
		return nil, 0, errRelayFull
	}
	s.opened++
	s.tunnels[s.opened] = t
	return s, s.opened, nil
}

// agentStream is an agent's end of its stream, whether direct or tunnelled.
type agentStream interface {
	Send(*nodepb.FromAgent) error
	Recv() (*nodepb.ToAgent, error)
}

// sealedStream is an agent's end of a tunnel.
type sealedStream struct {
	tunnel   nodepb.Relay_TunnelClient
	up, down *sealer
}

func openTunnel(ctx context.Context, conn grpc.ClientConnInterface, host string, secret []byte) (agentStream, error) {
	tunnel, err := nodepb.NewRelayClient(conn).Tunnel(ctx)
	if err != nil {
		return nil, err
	}
	nonce := newNonce()
	_ = tunnel.Send(&nodepb.Sealed{Nonce: nonce}) // Recv reports a failure.
	reply, err := tunnel.Recv()
	if err != nil {
		return nil, err
	}
	s := &sealedStream{tunnel: tunnel}
	s.up, s.down, err = newSealers(secret, host, nonce, reply.Nonce)
	return s, err
}

func (s *sealedStream) Send(message *nodepb.FromAgent) error {
	envelope, err := s.up.seal(message, noPayload)
	if err != nil {
		return err
	}
	return s.tunnel.Send(envelope)
}

func (s *sealedStream) Recv() (*nodepb.ToAgent, error) {
	envelope, err := s.tunnel.Recv()
	if err != nil {
		return nil, err
	}
	message := new(nodepb.ToAgent)
	if err := s.down.open(envelope, message); err != nil {
		return nil, err
	}
	if order := message.GetOrder(); order != nil {
		order.Payload = envelope.Payload
	}
	return message, nil
}
