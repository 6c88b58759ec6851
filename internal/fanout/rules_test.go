package fanout

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

func TestSealedMessagesCannotBeReadAlteredOrReplayed(t *testing.T) {
	secret, agentNonce, serverNonce := []byte("secret"), newNonce(), newNonce()
	derive := func(secret []byte, host string, serverNonce []byte, up bool) *sealer {
		upward, downward, err := newSealers(secret, host, agentNonce, serverNonce)
		if up {
			return must(upward, err)
		}
		return must(downward, err)
	}
	message := &nodepb.LinkOrder{Private: []byte("a password")}
	genuine := must(derive(secret, "h", serverNonce, false).seal(message, newPayload([]byte("shared"))))
	genuine.Payload = []byte("shared")
	if bytes.Contains(must(genuine.MarshalVT()), message.Private) {
		t.Error("the private part is in the clear")
	}

	for name, alter := range map[string]func(*nodepb.Sealed){
		"payload":    func(e *nodepb.Sealed) { e.Payload[0]++ },
		"no payload": func(e *nodepb.Sealed) { e.Payload = nil },
		"message":    func(e *nodepb.Sealed) { e.Message[5]++ },
		"sequence":   func(e *nodepb.Sealed) { e.Sequence++ },
		"no mac":     func(e *nodepb.Sealed) { e.Mac = nil },
	} {
		altered := genuine.CloneVT()
		if alter(altered); derive(secret, "h", serverNonce, false).open(altered, new(nodepb.LinkOrder)) == nil {
			t.Errorf("an envelope with an altered %s was accepted", name)
		}
	}
	for name, s := range map[string]*sealer{
		"secret":    derive([]byte("the relay's"), "h", serverNonce, false),
		"host":      derive(secret, "g", serverNonce, false),
		"stream":    derive(secret, "h", newNonce(), false),
		"direction": derive(secret, "h", serverNonce, true),
	} {
		if s.open(genuine.CloneVT(), new(nodepb.LinkOrder)) == nil {
			t.Errorf("an envelope for another %s was accepted", name)
		}
	}
	receiver, opened := derive(secret, "h", serverNonce, false), new(nodepb.LinkOrder)
	if err := receiver.open(genuine.CloneVT(), opened); err != nil || !opened.EqualVT(message) {
		t.Errorf("the genuine envelope gave %v, %v", opened, err)
	}
	if receiver.open(genuine, opened) == nil {
		t.Error("a replay was accepted")
	}
}

// idleSession is an agent's session with no stream, on a clock that the test can push.
func idleSession() (*session, *agent) {
	a := &agent{Link: NewLink(LinkConfig{})}
	a.interval = time.Minute
	return &session{link: a.Link, handler: a, out: newOutbox[*nodepb.FromAgent](limits.AgentQueueBytes)}, a
}

func TestOrdersOfAnEarlierControllerAreRefused(t *testing.T) {
	s, a := idleSession()
	for _, from := range [][2]uint64{{1, 5}, {1, 4}, {1, 5}, {2, 1}, {1, 9}} {
		s.obey(t.Context(), &nodepb.LinkOrder{Epoch: from[0], Term: from[1]})
	}
	var got string
	for _, order := range a.received() {
		got += fmt.Sprintf("(%d,%d)", order.Epoch, order.Term)
	}
	if got != "(1,5)(1,5)(2,1)" {
		t.Errorf("delivered %s", got)
	}
}

func TestThawedAgentDoubtsABufferedOrderAndAsksAgain(t *testing.T) {
	s, a := idleSession()
	buffered := &nodepb.LinkOrder{Echo: s.heartbeat().Beat}
	s.obey(t.Context(), buffered)
	a.clock.elapsed += limits.SilentBeats * a.interval
	s.obey(t.Context(), buffered)
	s.obey(t.Context(), buffered)
	sent := s.out.take()
	if len(sent) != 1 || !sent[0].Resend {
		t.Fatalf("the agent sent %v, want one request to resend", sent)
	}
	s.obey(t.Context(), &nodepb.LinkOrder{Echo: sent[0].Beat})
	if o := a.received(); !o[0].Fresh || o[1].Fresh || o[2].Fresh || !o[3].Fresh {
		t.Errorf("delivered %+v", o)
	}
}

func TestThawedServerDoesNotVouchForABufferedOrder(t *testing.T) {
	h := NewHub(&tree{}, time.Minute)
	line := &directLine{out: newOutbox[*nodepb.ToAgent](limits.AgentQueueBytes)}
	c := must(h.adopt(&nodepb.LinkPeer{}, line, nil))
	c.beat = 42
	buffered := &nodepb.Downstream{Echo: h.clock.beat(), Directives: []*nodepb.LinkDirective{{
		Targets: []*nodepb.LinkDirective_Target{{Stream: c.state.Stream}}, Action: &nodepb.LinkDirective_Order{},
	}}}
	h.obey(buffered)
	h.clock.elapsed += limits.SilentBeats * time.Minute
	h.obey(buffered)
	if sent := line.out.take(); sent[0].GetOrder().Echo != 42 || sent[1].GetOrder().Echo != 0 {
		t.Errorf("the agent was sent %v", sent)
	}
}

// idleRoot has the given number of ready hosts, spread over three branches with no streams.
func idleRoot(t *testing.T, hosts int) (r *Root, branches []*branch, targets []Target) {
	r = NewHub(&tree{}, time.Hour).Lead(t.Context(), 1)
	for i := range 3 {
		branches = append(branches, &branch{server: fmt.Sprint(i), out: newOutbox[directive](limits.BranchQueueBytes)})
		r.graft(branches[i])
	}
	for i := range hosts {
		targets = append(targets, Target{Host: fmt.Sprint(i), Private: []byte("token")})
		r.weigh(branches[i%3], linkState(fmt.Sprint(i), uint64(i), 1))
	}
	return r, branches, targets
}

func linkState(host string, stream, attempt uint64) *nodepb.LinkState {
	return &nodepb.LinkState{Stream: stream, Peer: &nodepb.LinkPeer{Name: host}, Hello: &nodepb.LinkHello{Attempt: attempt}, Ready: true}
}

func TestControllerSendsOneMessageToEachServer(t *testing.T) {
	r, branches, targets := idleRoot(t, 9000)
	if err := r.Send([]byte("shared"), targets); err != nil {
		t.Fatal(err)
	}
	if err := r.Send(make([]byte, limits.OrderBytes+1), targets); !api.HasCode(err, api.Error_too_large) {
		t.Errorf("an oversized order got %v", err)
	}
	for _, b := range branches {
		if queued := b.out.take(); len(queued) != 1 || len(queued[0].Targets) != 3000 {
			t.Errorf("server %s is sent %d directives", b.server, len(queued))
		}
	}
}

func TestSupersededStreamCountsForNothing(t *testing.T) {
	r, branches, _ := idleRoot(t, 1)
	r.weigh(branches[1], linkState("0", 100, 2))
	// The old server thaws, and says what it still believes.
	err := r.receive(branches[0], &nodepb.Upstream{
		Links: []*nodepb.LinkState{linkState("0", 0, 1)}, Reports: []*nodepb.LinkReport{{Stream: 0}},
	})
	if e, inbox := r.Evidence("0"), r.Collect(); err != nil || e.Stream != 100 || len(inbox.Reports) > 0 {
		t.Errorf("got %v, %+v and %v", e, inbox, err)
	}
	if queued := branches[0].out.take(); len(queued) == 0 || queued[0].GetDismiss() == nil {
		t.Errorf("the old stream was not closed: %v", queued)
	}
}

func TestRelayGetsEachPayloadOnce(t *testing.T) {
	tk := &trunk{out: newOutbox[parcel](limits.BranchQueueBytes)}
	first, second := newPayload(make([]byte, 100<<10)), newPayload([]byte("second"))
	for _, shared := range []*payload{first, noPayload, second} {
		for range limits.RelayChildren {
			tk.put(&nodepb.Bundle_Parcel{}, shared)
		}
	}
	b := pack(tk.out.take())
	if n := limits.RelayChildren; len(b.Payloads) != 2 || b.Parcels[n-1].Payload != 1 || b.Parcels[n].Payload != 0 || b.Parcels[3*n-1].Payload != 2 {
		t.Errorf("the bundle has %d payloads for %d parcels", len(b.Payloads), len(b.Parcels))
	}
}

func TestFullQueueDropsAndRecovers(t *testing.T) {
	o := newOutbox[int](3 * limits.LinkFrameBytes)
	put := func(i int) bool { return o.put(i, limits.LinkFrameBytes) }
	if got := fmt.Sprint(put(1), put(2), put(3), o.take(), put(4), o.take(), o.take(), o.take()); got != "true true false [1] true [2] [4] []" {
		t.Errorf("got %s", got)
	}
}

func TestHeartbeatSlowsWithTheFleet(t *testing.T) {
	for hosts, want := range map[int]time.Duration{0: limits.Heartbeat, 500: limits.Heartbeat, 2000: 2 * time.Second, 50_000: limits.MaxHeartbeat} {
		if got := Interval(limits.Heartbeat, hosts); got != want {
			t.Errorf("%d hosts: got %v, want %v", hosts, got, want)
		}
	}
}
