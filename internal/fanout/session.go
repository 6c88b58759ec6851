package fanout

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
)

var (
	errParentSilent = errors.New("the parent stopped answering")
	errMoving       = errors.New("the controller chose another parent")
)

// session is one stream from an agent to a parent.
type session struct {
	link    *Link
	handler Handler
	parent  *nodepb.LinkParent
	conn    *grpc.ClientConn
	out     *outbox[*nodepb.FromAgent]

	// These are shared with the goroutine that sends heartbeats.
	interval   atomic.Int64
	unanswered atomic.Int32
	askedAgain atomic.Bool

	// These tell Run how it went.
	welcomed bool
	acks     int
	move     *nodepb.LinkParent
}

// run attaches, serves the stream, and returns why it ended.
func (s *session) run(agent context.Context, why *nodepb.LinkHello, patience time.Duration) (err error) {
	l := s.link
	if s.conn, err = dial(l.cfg.TLS, s.parent); err != nil {
		return err
	}
	defer s.conn.Close()
	// The stream outlives the agent's context, by the time a goodbye takes.
	ctx, end := context.WithCancelCause(context.WithoutCancel(agent))
	defer end(nil)
	s.out = newOutbox[*nodepb.FromAgent](limits.AgentQueueBytes)
	s.interval.Store(int64(l.interval))

	impatient := time.AfterFunc(patience, func() { end(errParentSilent) })
	stopping := context.AfterFunc(agent, func() { end(nil) })
	stream, first, err := s.hello(ctx, why)
	impatient.Stop()
	stopping()
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	s.welcomed = true
	l.cfg.Logger.Info("attached", "address", s.parent.Address)
	defer context.AfterFunc(agent, func() {
		s.send(&nodepb.FromAgent{Goodbye: true})
		time.AfterFunc(limits.GoodbyeWait, func() { end(nil) })
	})()
	s.acknowledged(first.GetAck())
	if l.cfg.Relay != nil {
		if err := l.cfg.Relay.open(ctx, s.conn, min(l.interval, limits.Heartbeat), end); err != nil {
			return err
		}
	}
	go s.out.pump(ctx, oneByOne(stream.Send)) //nolint:errcheck // Recv reports what broke the stream.
	go s.beat(ctx, end)

	l.current.Store(s)
	defer l.current.Store(nil)
	s.handler.Attached()
	s.send(&nodepb.FromAgent{Ready: true})
	err = drain(stream.Recv, func(message *nodepb.ToAgent) error { return s.receive(ctx, message) })
	return cmp.Or(context.Cause(ctx), err)
}

func (s *session) hello(ctx context.Context, why *nodepb.LinkHello) (stream agentStream, reply *nodepb.ToAgent, err error) {
	l := s.link
	if s.parent.Relay {
		stream, err = openTunnel(ctx, s.conn, l.cfg.Name, l.cfg.Secret)
	} else {
		stream, err = nodepb.NewTreeClient(s.conn).Attach(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	l.attempts++
	message := s.heartbeat()
	message.Hello = &nodepb.LinkHello{
		Facts: l.cfg.Facts, Started: l.started.UnixNano(), Attempt: l.attempts, Cause: why.Cause, Detail: why.Detail,
	}
	_ = stream.Send(message) // Recv reports a failure.
	reply, err = stream.Recv()
	return stream, reply, err
}

func (s *session) send(message *nodepb.FromAgent) bool { return s.out.put(message, message.SizeVT()) }

func (s *session) report(report *nodepb.LinkReport) bool {
	return len(report.Payload) <= limits.ReportBytes && s.send(&nodepb.FromAgent{Report: report})
}

func (s *session) heartbeat() *nodepb.FromAgent {
	return &nodepb.FromAgent{Beat: s.link.clock.beat(), Interval: s.interval.Load()}
}

// beat sends heartbeats, and gives up on a parent that ignores several. It
// counts them, not the time, in case it is this host that was frozen.
func (s *session) beat(ctx context.Context, end context.CancelCauseFunc) {
	// The first comes early, to spread out agents that attached together.
	timer := time.NewTimer(rand.N(time.Duration(s.interval.Load())))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		if s.unanswered.Add(1) > limits.AbandonBeats {
			end(errParentSilent)
			return
		}
		message := s.heartbeat()
		s.send(message)
		s.askedAgain.Store(false)
		timer.Reset(time.Duration(message.Interval))
	}
}

func (s *session) receive(ctx context.Context, message *nodepb.ToAgent) error {
	s.unanswered.Store(0)
	switch m := message.Message.(type) {
	case *nodepb.ToAgent_Ack:
		s.acknowledged(m.Ack)
	case *nodepb.ToAgent_Order:
		s.obey(ctx, m.Order)
	case *nodepb.ToAgent_Move:
		s.move = m.Move
		return errMoving
	}
	return nil
}

func (s *session) acknowledged(ack *nodepb.LinkAck) {
	l := s.link
	s.acks++
	if ack.GetInterval() > 0 {
		l.interval = time.Duration(ack.Interval)
		s.interval.Store(ack.Interval)
	}
	if len(ack.GetServers()) == 0 {
		return
	}
	l.servers = Addresses(ack.Servers)
	if l.cfg.Learn != nil {
		l.cfg.Learn(ack.Servers)
	}
}

func (s *session) obey(ctx context.Context, order *nodepb.LinkOrder) {
	l := s.link
	if cmp.Or(cmp.Compare(order.Epoch, l.epoch), cmp.Compare(order.Term, l.term)) < 0 {
		return
	}
	l.epoch, l.term = order.Epoch, order.Term
	if order.Question != 0 {
		go func() {
			s.report(&nodepb.LinkReport{Question: order.Question, Payload: s.handler.Answer(ctx, order.Private)})
		}()
		return
	}
	fresh := l.clock.recent(order.Echo, l.interval)
	if !fresh && !s.askedAgain.Swap(true) {
		message := s.heartbeat()
		message.Resend = true
		s.send(message)
	}
	s.handler.Order(Order{
		Payload: order.Payload, Private: order.Private, Epoch: order.Epoch, Term: order.Term,
		Fresh: fresh, Level: int(order.Level), Children: order.Children,
	})
}
