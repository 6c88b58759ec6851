package fanout

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

var errTrunkCut = api.Errorf(api.Error_unavailable, "the relay lost its server")

// trunk is the hub's end of a relay's stream of bundles. The hub's lock guards it.
type trunk struct {
	relay    *child
	channels map[uint64]*channel
	out      *outbox[parcel]
	// latest is the payload last queued, whose size has been counted.
	latest *payload
	quiet  time.Duration
	cancel context.CancelCauseFunc
}

type parcel struct {
	*nodepb.Bundle_Parcel
	shared *payload
}

// channel is the line to one child of a relay.
type channel struct {
	trunk    *trunk
	number   uint64
	child    *child
	up, down *sealer
}

// Trunk serves the children of one relay.
func (h *Hub) Trunk(stream nodepb.Tree_TrunkServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	t := &trunk{channels: map[uint64]*channel{}, out: newOutbox[parcel](limits.BranchQueueBytes), cancel: cancel}
	if err := h.plant(t, h.directory.Caller(ctx)); err != nil {
		return err
	}
	go func() {
		cancel(drain(stream.Recv, func(bundle *nodepb.Bundle) error { return h.unpack(t, bundle) }))
		h.mu.Lock()
		defer h.mu.Unlock()
		h.cut(t)
	}()
	return t.out.pump(ctx, func(parcels []parcel) error { return stream.Send(pack(parcels)) })
}

func (h *Hub) plant(t *trunk, peer *nodepb.LinkPeer) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.relay = h.relays[peer.Id]; t.relay == nil {
		return api.Errorf(api.Error_conflict, "%s is not attached to this server as a relay", peer.Name)
	}
	h.cut(t.relay.trunk)
	t.relay.trunk = t
	return nil
}

// cut closes a trunk, which may be nil or closed, and orphans its children.
func (h *Hub) cut(t *trunk) {
	if t == nil || t.relay.trunk != t {
		return
	}
	t.relay.trunk = nil
	t.cancel(errTrunkCut)
	for _, ch := range t.channels {
		h.end(ch.child, nodepb.LinkState_orphaned, errTrunkCut)
	}
}

// pack sends each payload once, however many parcels share it.
func pack(parcels []parcel) *nodepb.Bundle {
	bundle := &nodepb.Bundle{Parcels: make([]*nodepb.Bundle_Parcel, len(parcels))}
	latest := noPayload
	for i, p := range parcels {
		if p.shared != noPayload {
			if p.shared != latest {
				latest, bundle.Payloads = p.shared, append(bundle.Payloads, p.shared.data)
			}
			p.Payload = uint32(len(bundle.Payloads))
		}
		bundle.Parcels[i] = p.Bundle_Parcel
	}
	return bundle
}

func (h *Hub) unpack(t *trunk, bundle *nodepb.Bundle) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.relay.trunk != t {
		return errTrunkCut
	}
	t.quiet = 0
	for _, p := range bundle.Parcels {
		ch := t.channels[p.Channel]
		switch {
		case ch == nil && p.Peer != nil:
			if h.openChannel(t, p) != nil {
				t.put(&nodepb.Bundle_Parcel{Channel: p.Channel, Closed: true}, noPayload)
			}
		case ch == nil:
		case p.Closed || p.Envelope == nil:
			h.end(ch.child, nodepb.LinkState_broken, nil)
		default:
			message := new(nodepb.FromAgent)
			err := ch.up.open(p.Envelope, message)
			if err == nil {
				err = h.receive(ch.child, message)
			}
			if err != nil {
				h.end(ch.child, nodepb.LinkState_orphaned, err)
			}
		}
	}
	return nil
}

// openChannel takes the relay's word for who the child is. The claim is proved
// by the hello, which only that agent can seal, and counts for nothing before.
func (h *Hub) openChannel(t *trunk, p *nodepb.Bundle_Parcel) (err error) {
	if len(t.channels) >= limits.RelayChildren {
		return errRelayFull
	}
	ch, nonce := &channel{trunk: t, number: p.Channel}, newNonce()
	if ch.up, ch.down, err = newSealers(h.directory.Secret(p.Peer), p.Peer.Name, p.Envelope.GetNonce(), nonce); err != nil {
		return err
	}
	if ch.child, err = h.adopt(p.Peer, ch, t); err != nil {
		return err
	}
	t.channels[ch.number] = ch
	t.put(&nodepb.Bundle_Parcel{Channel: ch.number, Envelope: &nodepb.Sealed{Nonce: nonce}}, noPayload)
	return nil
}

func (t *trunk) put(p *nodepb.Bundle_Parcel, shared *payload) {
	bytes := p.SizeVT()
	if shared != noPayload && shared != t.latest {
		t.latest = shared
		bytes += len(shared.data)
	}
	t.out.put(parcel{p, shared}, bytes)
}

func (ch *channel) send(message *nodepb.ToAgent, shared *payload) {
	if envelope, err := ch.down.seal(message, shared); err == nil {
		ch.trunk.put(&nodepb.Bundle_Parcel{Channel: ch.number, Envelope: envelope}, shared)
	}
}

// hangUp gives no cause, which the child could not believe from a relay. It
// will hear it from the server that it tries next.
func (ch *channel) hangUp(error) {
	delete(ch.trunk.channels, ch.number)
	ch.trunk.put(&nodepb.Bundle_Parcel{Channel: ch.number, Closed: true}, noPayload)
}
