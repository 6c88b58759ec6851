package fanout

import (
	"context"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

// serverLevel is a hub's distance from the root.
const serverLevel = 1

// uplink is a hub's stream to the controller, and what waits to go up it.
// Changes of state are coalesced, and so never dropped.
type uplink struct {
	changed map[uint64]*nodepb.LinkState
	resend  map[uint64]bool
	reports *outbox[*nodepb.LinkReport]
	stop    context.CancelCauseFunc
}

// Follow attaches the hub to the controller at the other end of conn, and
// returns why that ended. Call it again at once, and whenever the leader
// changes: the children stay attached in between.
func (h *Hub) Follow(ctx context.Context, conn grpc.ClientConnInterface) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stream, err := nodepb.NewTreeClient(conn).Branch(ctx)
	if err != nil {
		return err
	}
	// The controller speaks first, so nothing is sent to a server that is not it.
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	u := &uplink{
		changed: map[uint64]*nodepb.LinkState{},
		resend:  map[uint64]bool{},
		reports: newOutbox[*nodepb.LinkReport](limits.BranchQueueBytes),
		stop:    stop,
	}
	if err := h.replaceUplink(u); err != nil {
		return err
	}
	defer h.dropUplink(u)
	h.obey(first)

	go every(ctx, h.heartbeat, func() { signal(u.reports.wake) })
	go func() {
		stop(drain(stream.Recv, func(down *nodepb.Downstream) error {
			h.obey(down)
			return nil
		}))
	}()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-u.reports.wake:
			up, children := h.nextUpstream(u)
			if stream.Send(up) != nil {
				<-ctx.Done() // Recv has the real error.
			}
			gather(children)
		}
	}
}

func (h *Hub) replaceUplink(u *uplink) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errNoController
	}
	if h.uplink != nil {
		h.uplink.stop(context.Canceled)
	}
	h.uplink, h.unled = u, 0
	for _, e := range h.ended {
		h.publish(e.state)
	}
	for _, c := range h.children {
		h.publish(c.state)
	}
	signal(u.reports.wake)
	return nil
}

func (h *Hub) dropUplink(u *uplink) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.uplink == u {
		h.uplink = nil
	}
}

func (u *uplink) forward(stream uint64, message *nodepb.FromAgent) {
	if message.Resend {
		u.resend[stream] = true
		signal(u.reports.wake)
	}
	if report := message.Report; report != nil && len(report.Payload) <= limits.ReportBytes {
		report.Stream = stream
		u.reports.put(report, report.SizeVT())
	}
}

// nextUpstream puts states before reports, so that the controller knows a
// stream by the time it hears from it.
func (h *Hub) nextUpstream(u *uplink) (up *nodepb.Upstream, children int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	up = &nodepb.Upstream{Beat: h.clock.beat()}
	bytes := 0
	for stream, state := range u.changed {
		if bytes >= limits.LinkFrameBytes {
			signal(u.reports.wake)
			return up, len(h.children)
		}
		up.Links = append(up.Links, state)
		bytes += state.SizeVT()
		delete(u.changed, stream)
	}
	for stream := range u.resend {
		up.Resend = append(up.Resend, stream)
	}
	clear(u.resend)
	up.Reports = u.reports.take()
	return up, len(h.children)
}

func (h *Hub) obey(down *nodepb.Downstream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unled = 0
	for _, directive := range down.Directives {
		switch action := directive.Action.(type) {
		case *nodepb.LinkDirective_Order:
			h.deliver(down, directive, newPayload(action.Order))
		case *nodepb.LinkDirective_Question:
			h.deliver(down, directive, noPayload)
		case *nodepb.LinkDirective_Move:
			h.eachTarget(directive, func(c *child, _ []byte) {
				c.line.send(&nodepb.ToAgent{Message: &nodepb.ToAgent_Move{Move: action.Move}}, noPayload)
			})
		case *nodepb.LinkDirective_Dismiss:
			code := api.Error_conflict
			if action.Dismiss.Final {
				code = api.Error_denied
			}
			h.eachTarget(directive, func(c *child, _ []byte) {
				h.end(c, nodepb.LinkState_broken, api.Errorf(code, "%s", action.Dismiss.Reason))
			})
		}
	}
}

func (h *Hub) eachTarget(directive *nodepb.LinkDirective, visit func(c *child, private []byte)) {
	for _, target := range directive.Targets {
		if c := h.children[target.Stream]; c != nil {
			visit(c, target.Private)
		}
	}
}

func (h *Hub) deliver(down *nodepb.Downstream, directive *nodepb.LinkDirective, shared *payload) {
	below := map[*trunk][]string{}
	h.eachTarget(directive, func(c *child, _ []byte) {
		if c.via != nil {
			below[c.via] = append(below[c.via], c.state.Peer.Name)
		}
	})
	// A server that was frozen must not lend an agent's new beat to an old order.
	fresh := h.clock.recent(down.Echo, h.interval)
	h.eachTarget(directive, func(c *child, private []byte) {
		order := &nodepb.LinkOrder{
			Epoch: down.Epoch, Term: down.Term, Private: private, Question: directive.GetQuestion(),
			Level: serverLevel + 1, Children: below[c.trunk],
		}
		if c.via != nil {
			order.Level++
		}
		if fresh {
			order.Echo = c.beat
		}
		c.line.send(&nodepb.ToAgent{Message: &nodepb.ToAgent_Order{Order: order}}, shared)
	})
}
