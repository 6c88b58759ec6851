package fanout

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

// Target is one host that an order is for.
type Target struct {
	Host string
	// Private is for this host alone. Unlike the payload, no relay can read it.
	Private []byte
}

// Report is what an agent gave to [Link.Report].
type Report struct {
	Host    string
	Payload []byte
}

// Inbox is what has come up the tree since it was last collected.
type Inbox struct {
	// Reports are in the order in which each host sent them.
	Reports []Report
	// Resend names the hosts that should get their open orders again at once:
	// those that have just attached, to a parent or to this controller, and
	// those that got an order too late to act on it.
	Resend []string
}

// Root is the controller's place in the tree, for one term. It is safe for
// concurrent use, and no method but Ask blocks.
type Root struct {
	ctx       context.Context
	directory Directory
	term      uint64
	mail      chan struct{}
	changes   chan struct{}

	mu       sync.Mutex
	branches map[string]*branch // by server
	hosts    map[string]*route
	streams  map[uint64]*route
	changed  map[string]bool
	reports  []Report
	bytes    int // of reports
	resend   map[string]bool
	asked    uint64
	// These count messages.
	sent, received uint64
}

// route is the way to a host: its latest stream, which may have ended.
type route struct {
	Evidence
	branch    *branch
	questions map[uint64]chan []byte
}

// Lead makes this server the root of the tree until ctx ends.
func (h *Hub) Lead(ctx context.Context, term uint64) *Root {
	r := &Root{
		ctx: ctx, directory: h.directory, term: term,
		mail:     make(chan struct{}, 1),
		changes:  make(chan struct{}, 1),
		branches: map[string]*branch{},
		hosts:    map[string]*route{},
		streams:  map[uint64]*route{},
		changed:  map[string]bool{},
		resend:   map[string]bool{},
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.root = r
	close(h.leads)
	h.leads = make(chan struct{})
	go func() {
		every(ctx, h.heartbeat, func() { r.check(h.heartbeat) })
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.root == r {
			h.root = nil
		}
	}()
	return r
}

// Root returns the root while this server is the controller, and otherwise nil.
func (h *Hub) Root() *Root {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.root == nil || h.root.ctx.Err() != nil {
		return nil
	}
	return h.root
}

// Send passes one payload to many hosts, in one message to each server.
// Targets that are not attached are left out. The caller must not change the
// bytes afterwards. The only error is an order above the limits on its size,
// of which nothing is sent.
func (r *Root) Send(payload []byte, targets []Target) error {
	oversized := func(t Target) bool { return len(t.Private) > limits.OrderPrivateBytes }
	if len(payload) > limits.OrderBytes || slices.ContainsFunc(targets, oversized) {
		return errOrderTooLarge
	}
	type share struct {
		targets []*nodepb.LinkDirective_Target
		bytes   int
	}
	shares := map[*branch]*share{}
	flush := func(b *branch, s *share) {
		b.direct(&nodepb.LinkDirective{Targets: s.targets, Action: &nodepb.LinkDirective_Order{Order: payload}})
		delete(shares, b)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, target := range targets {
		to := r.hosts[target.Host]
		if !to.usable() {
			continue
		}
		s := shares[to.branch]
		if s == nil {
			s = new(share)
			shares[to.branch] = s
		}
		s.targets = append(s.targets, &nodepb.LinkDirective_Target{Stream: to.Stream, Private: target.Private})
		if s.bytes += len(target.Private); s.bytes >= limits.LinkFrameBytes {
			flush(to.branch, s)
		}
	}
	for b, s := range shares {
		flush(b, s)
	}
	return nil
}

var errOrderTooLarge = api.Errorf(api.Error_too_large,
	"an order may hold %d bytes for all its hosts and %d for each", limits.OrderBytes, limits.OrderPrivateBytes)

// Mail yields a value when there is something to Collect. It serves one reader.
func (r *Root) Mail() <-chan struct{} { return r.mail }

// Collect empties the inbox.
func (r *Root) Collect() Inbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	inbox := Inbox{Reports: r.reports, Resend: slices.Collect(maps.Keys(r.resend))}
	r.reports, r.bytes = nil, 0
	clear(r.resend)
	return inbox
}

// Ask puts a question to one host's [Handler.Answer], privately. It fails with
// the code unavailable if the host is not attached, or as soon as it detaches.
// A full queue can lose the question, so ctx should have a deadline.
func (r *Root) Ask(ctx context.Context, host string, question []byte) ([]byte, error) {
	if len(question) > limits.OrderPrivateBytes {
		return nil, errOrderTooLarge
	}
	away := api.Errorf(api.Error_unavailable, "host %s is not connected", host)
	answer := make(chan []byte, 1)
	r.mu.Lock()
	to := r.hosts[host]
	if !to.usable() {
		r.mu.Unlock()
		return nil, away
	}
	r.asked++
	number := r.asked
	if to.questions == nil {
		to.questions = map[uint64]chan []byte{}
	}
	to.questions[number] = answer
	to.branch.direct(&nodepb.LinkDirective{
		Targets: []*nodepb.LinkDirective_Target{{Stream: to.Stream, Private: question}},
		Action:  &nodepb.LinkDirective_Question{Question: number},
	})
	r.mu.Unlock()

	select {
	case data, ok := <-answer:
		if !ok {
			return nil, away
		}
		return data, nil
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(to.questions, number)
		return nil, ctx.Err()
	case <-r.ctx.Done():
		return nil, errNotController
	}
}

// Traffic returns the number of messages exchanged with servers in this term.
func (r *Root) Traffic() *api.Traffic {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &api.Traffic{Term: r.term, Sent: r.sent, Received: r.received}
}

func (to *route) usable() bool { return to != nil && to.Open() && to.Ready }

func (r *Root) accept(report *nodepb.LinkReport) {
	from := r.streams[report.Stream]
	switch {
	case from == nil:
	case report.Question != 0:
		if answer := from.questions[report.Question]; answer != nil {
			answer <- report.Payload
			delete(from.questions, report.Question)
		}
	case r.bytes < limits.BranchQueueBytes:
		r.reports = append(r.reports, Report{from.Peer.Name, report.Payload})
		r.bytes += len(report.Payload) + itemOverhead
		signal(r.mail)
	}
}

func (r *Root) wantOrders(to *route) {
	if to.usable() {
		r.resend[to.Peer.Name] = true
		signal(r.mail)
	}
}
