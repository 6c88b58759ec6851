package fanout

import (
	"context"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

var (
	errNotController = api.Errorf(api.Error_unavailable, "this server is not the controller")
	errBranchCut     = api.Errorf(api.Error_unavailable, "the controller gave up on this server's stream")
)

// branch is the root's end of one server's stream. The root's lock guards it.
type branch struct {
	server string
	out    *outbox[directive]
	beat   int64
	quiet  time.Duration
	cancel context.CancelCauseFunc
}

// directive keeps the echo from when it was queued, so that its wait counts against it.
type directive struct {
	*nodepb.LinkDirective
	echo int64
}

func (b *branch) direct(d *nodepb.LinkDirective) { b.out.put(directive{d, b.beat}, d.SizeVT()) }

// Branch serves one server, if this one is the controller.
func (h *Hub) Branch(stream nodepb.Tree_BranchServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	r := h.awaitRoot(ctx)
	if r == nil {
		return errNotController
	}
	defer context.AfterFunc(r.ctx, func() { cancel(errNotController) })()
	b := &branch{server: h.directory.Caller(ctx).Name, out: newOutbox[directive](limits.BranchQueueBytes), cancel: cancel}
	r.graft(b)
	go func() {
		cancel(drain(stream.Recv, func(up *nodepb.Upstream) error { return r.receive(b, up) }))
		r.mu.Lock()
		defer r.mu.Unlock()
		r.prune(b)
	}()
	signal(b.out.wake)
	return b.out.pump(ctx, func(batch []directive) error {
		down := &nodepb.Downstream{Epoch: r.directory.Epoch(), Term: r.term}
		for _, d := range batch {
			down.Directives = append(down.Directives, d.LinkDirective)
			down.Echo = batch[0].echo
		}
		r.mu.Lock()
		r.sent++
		r.mu.Unlock()
		return stream.Send(down)
	})
}

// awaitRoot allows for followers, who hear of a new leader before it has set itself up.
func (h *Hub) awaitRoot(ctx context.Context) *Root {
	h.mu.Lock()
	leads := h.leads
	h.mu.Unlock()
	if r := h.Root(); r != nil {
		return r
	}
	select {
	case <-leads:
	case <-ctx.Done():
	case <-time.After(h.heartbeat):
	}
	return h.Root()
}

func (r *Root) graft(b *branch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier := r.branches[b.server]; earlier != nil {
		r.prune(earlier)
	}
	r.branches[b.server] = b
}

// prune drops a branch, unless it is gone already, and orphans its hosts. If
// the server comes back with the same streams, they are taken up again.
func (r *Root) prune(b *branch) {
	if r.branches[b.server] != b {
		return
	}
	delete(r.branches, b.server)
	b.cancel(errBranchCut)
	for _, to := range r.hosts {
		if to.branch == b && to.Open() {
			r.record(to, b, changed(to.LinkState, to.Ready, nodepb.LinkState_orphaned))
		}
	}
}

// check sends each server a heartbeat, and drops those that have sent none.
func (r *Root) check(heartbeat time.Duration) {
	limit := limits.SilentBeats * Interval(heartbeat, r.directory.Agents())
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range r.branches {
		if b.quiet += heartbeat; b.quiet > limit {
			r.prune(b)
		}
		signal(b.out.wake)
	}
}

func (r *Root) receive(b *branch, up *nodepb.Upstream) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.branches[b.server] != b {
		return errBranchCut
	}
	r.received++
	b.beat, b.quiet = up.Beat, 0
	for _, state := range up.Links {
		r.weigh(b, state)
	}
	for _, report := range up.Reports {
		r.accept(report)
	}
	for _, stream := range up.Resend {
		r.wantOrders(r.streams[stream])
	}
	return nil
}
