package fanout

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
)

// Directory is what the tree needs to know of the cluster. Its methods are
// called often, from any goroutine, and must not block.
type Directory interface {
	// Caller returns the authenticated node behind an RPC.
	Caller(ctx context.Context) *nodepb.LinkPeer
	// Admit returns an error if the agent has no place in the cluster. It is
	// called only on the controller, whose state is current.
	Admit(agent *nodepb.LinkPeer) error
	// Secret returns what the agent shares with the servers alone.
	Secret(agent *nodepb.LinkPeer) []byte
	// Servers lists the servers, in a stable order.
	Servers() []*nodepb.LinkParent
	// Agents counts the enrolled agents.
	Agents() int
	// Epoch rises when the cluster is restored, and its terms start again.
	Epoch() uint64
}

// checksPerBeat is how often silence is looked for.
const checksPerBeat = 4

var errNoController = api.Errorf(api.Error_unavailable, "this server has no contact with the controller")

// Hub is a server's place in the tree. It serves [nodepb.TreeServer].
type Hub struct {
	nodepb.UnimplementedTreeServer
	directory Directory
	heartbeat time.Duration
	clock     clock

	mu       sync.Mutex
	interval time.Duration
	servers  []*nodepb.LinkParent
	// roster counts the changes to servers.
	roster   int
	children map[uint64]*child // by stream
	relays   map[string]*child // by node id
	// ended holds the last state of each host's latest stream for a while, in
	// case the controller dies before it has recorded a goodbye.
	ended  map[string]endedStream
	uplink *uplink
	// unled is how long the controller has not been heard.
	unled  time.Duration
	closed bool
	// root is set while this server is the controller; leads closes when it next is.
	root  *Root
	leads chan struct{}
}

type endedStream struct {
	state *nodepb.LinkState
	at    time.Time
}

// child is one agent's stream, direct or through a relay.
type child struct {
	// state is replaced, never changed. It has no hello until the agent has sent one.
	state    *nodepb.LinkState
	line     line
	beat     int64
	interval time.Duration
	quiet    time.Duration
	roster   int
	// via is the trunk that it arrives by; trunk is its own, if it is a relay.
	via, trunk *trunk
}

// line is the way down to a child. Its methods are called with the hub locked.
type line interface {
	// send queues a message. An order's payload is given apart.
	send(message *nodepb.ToAgent, shared *payload)
	hangUp(cause error)
}

// NewHub returns a hub that asks agents for a heartbeat at the given period,
// or a longer one in a large fleet. It does nothing until it is Run.
func NewHub(directory Directory, heartbeat time.Duration) *Hub {
	return &Hub{
		directory: directory,
		heartbeat: heartbeat,
		interval:  heartbeat,
		children:  map[uint64]*child{},
		relays:    map[string]*child{},
		ended:     map[string]endedStream{},
		leads:     make(chan struct{}),
	}
}

// Run watches for silence until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	period := h.heartbeat / checksPerBeat
	every(ctx, period, func() { h.check(period) })
}

// Close sends every child away. Call it before stopping the gRPC server, or
// the controller may blame the agents for their broken streams.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.orphanAll(api.Errorf(api.Error_unavailable, "the server is stopping"))
}

func (h *Hub) check(elapsed time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.consultDirectory()
	if h.unled += elapsed; h.leaderless() {
		h.orphanAll(errNoController)
	}
	for _, c := range h.relays {
		if c.trunk != nil {
			c.trunk.quiet += elapsed
		}
	}
	for _, c := range h.children {
		c.quiet += elapsed
		limit := limits.SilentBeats * c.interval
		switch {
		case c.state.Hello == nil:
			if c.quiet >= limits.Handshake {
				h.end(c, nodepb.LinkState_broken, api.Errorf(api.Error_unavailable, "no hello arrived"))
			}
		case c.quiet < limit:
		case c.via != nil && c.via.quiet >= limit/2:
			// It is the relay that has stopped.
			h.cut(c.via)
		default:
			h.update(c, c.state.Ready, nodepb.LinkState_silent)
		}
	}
	for id, e := range h.ended {
		if time.Since(e.at) > limits.GoodbyeMemory {
			delete(h.ended, id)
		}
	}
}

func (h *Hub) consultDirectory() {
	h.interval = Interval(h.heartbeat, h.directory.Agents())
	if servers := h.directory.Servers(); !slices.EqualFunc(servers, h.servers, (*nodepb.LinkParent).EqualVT) {
		h.servers = servers
		h.roster++
	}
}

// leaderless is true once the controller has been away for longer than an
// election takes. Agents are then better off with another server.
func (h *Hub) leaderless() bool { return h.unled >= limits.AbandonBeats*h.interval }

func (h *Hub) orphanAll(cause error) {
	if h.uplink != nil {
		h.uplink.stop(cause)
		h.uplink = nil
	}
	for _, c := range h.children {
		h.end(c, nodepb.LinkState_orphaned, cause)
	}
}

// Attach serves one agent's own stream.
func (h *Hub) Attach(stream nodepb.Tree_AttachServer) error {
	ctx, hangUp := context.WithCancelCause(stream.Context())
	defer hangUp(nil)
	direct := &directLine{newOutbox[*nodepb.ToAgent](limits.AgentQueueBytes), hangUp}
	h.mu.Lock()
	c, err := h.adopt(h.directory.Caller(ctx), direct, nil)
	h.mu.Unlock()
	if err != nil {
		return err
	}
	go func() {
		err := drain(stream.Recv, func(message *nodepb.FromAgent) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			return h.receive(c, message)
		})
		h.mu.Lock()
		defer h.mu.Unlock()
		h.end(c, nodepb.LinkState_broken, err)
	}()
	return direct.out.pump(ctx, oneByOne(stream.Send))
}

type directLine struct {
	out    *outbox[*nodepb.ToAgent]
	cancel context.CancelCauseFunc
}

func (d *directLine) send(message *nodepb.ToAgent, shared *payload) {
	if order := message.GetOrder(); order != nil {
		order.Payload = shared.data
	}
	d.out.put(message, message.SizeVT())
}

func (d *directLine) hangUp(cause error) { d.cancel(cause) }

func (h *Hub) adopt(peer *nodepb.LinkPeer, l line, via *trunk) (*child, error) {
	if h.closed || h.leaderless() {
		return nil, errNoController
	}
	c := &child{state: &nodepb.LinkState{Stream: rand.Uint64() | 1, Peer: peer}, line: l, via: via, interval: h.interval}
	if via != nil {
		c.state.Relay = via.relay.state.Peer.Name
	}
	h.children[c.state.Stream] = c
	return c, nil
}

func (h *Hub) receive(c *child, message *nodepb.FromAgent) error {
	if h.children[c.state.Stream] != c {
		return context.Canceled
	}
	if c.state.Hello == nil {
		if err := h.greet(c, message.Hello); err != nil {
			return err
		}
	}
	c.quiet = 0
	if message.Beat != 0 {
		h.acknowledge(c, message)
	}
	if h.uplink != nil {
		h.uplink.forward(c.state.Stream, message)
	}
	if message.Goodbye {
		h.end(c, nodepb.LinkState_goodbye, api.Errorf(api.Error_cancelled, "goodbye"))
	} else {
		h.update(c, c.state.Ready || message.Ready, nodepb.LinkState_heard)
	}
	return nil
}

func (h *Hub) greet(c *child, hello *nodepb.LinkHello) error {
	if err := checkHello(hello); err != nil {
		return api.Errorf(api.Error_invalid, "the agent's hello is refused: %v", err)
	}
	c.state.Hello = hello
	if hello.Facts.RelayAddress != "" && c.via == nil {
		if earlier := h.relays[c.state.Peer.Id]; earlier != nil {
			h.cut(earlier.trunk)
		}
		h.relays[c.state.Peer.Id] = c
	}
	h.consultDirectory()
	h.publish(c.state)
	return nil
}

// checkHello keeps out of the log whatever could not be shown or selected.
func checkHello(hello *nodepb.LinkHello) error {
	facts := hello.GetFacts()
	if facts == nil || facts.SizeVT() > limits.HostFactsBytes {
		return api.Errorf(api.Error_invalid, "it must hold facts, of at most %d bytes", limits.HostFactsBytes)
	}
	for _, text := range []string{facts.Version, facts.Platform, facts.GossipAddress, facts.RelayAddress, hello.Detail} {
		if err := limits.CheckText("a fact", text, limits.HostReasonBytes); err != nil {
			return err
		}
	}
	_, err := selector.ParseLabels(facts.Labels)
	return err
}

func (h *Hub) acknowledge(c *child, heartbeat *nodepb.FromAgent) {
	c.beat = heartbeat.Beat
	// The agent is held to the pace that it knew of, or the one it is about to learn.
	c.interval = max(min(time.Duration(heartbeat.Interval), limits.MaxHeartbeat), h.interval)
	ack := &nodepb.LinkAck{Interval: int64(h.interval)}
	if c.roster != h.roster {
		c.roster, ack.Servers = h.roster, h.servers
	}
	c.line.send(&nodepb.ToAgent{Message: &nodepb.ToAgent_Ack{Ack: ack}}, noPayload)
}

func (h *Hub) update(c *child, ready bool, condition nodepb.LinkState_Condition) {
	if c.state.Ready != ready || c.state.Condition != condition {
		c.state = changed(c.state, ready, condition)
		h.publish(c.state)
	}
}

func changed(s *nodepb.LinkState, ready bool, condition nodepb.LinkState_Condition) *nodepb.LinkState {
	return &nodepb.LinkState{Stream: s.Stream, Peer: s.Peer, Hello: s.Hello, Relay: s.Relay, Ready: ready, Condition: condition}
}

func (h *Hub) publish(state *nodepb.LinkState) {
	if h.uplink != nil && state.Hello != nil {
		h.uplink.changed[state.Stream] = state
		signal(h.uplink.reports.wake)
	}
}

// end closes a child's stream, unless it is closed already.
func (h *Hub) end(c *child, condition nodepb.LinkState_Condition, cause error) {
	if h.children[c.state.Stream] != c {
		return
	}
	delete(h.children, c.state.Stream)
	if h.relays[c.state.Peer.Id] == c {
		delete(h.relays, c.state.Peer.Id)
	}
	h.cut(c.trunk)
	h.update(c, c.state.Ready, condition)
	if c.state.Hello != nil {
		h.ended[c.state.Peer.Id] = endedStream{c.state, time.Now()}
	}
	c.line.hangUp(cause)
}
