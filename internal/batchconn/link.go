package batchconn

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/wire"
)

const (
	// watchPeriod is how often streams with calls in progress are checked for life. One that has
	// said nothing for a period is pinged.
	watchPeriod = 250 * time.Millisecond
	// After silentPeriods calls move to another server, and after deadPeriods the stream is dropped.
	silentPeriods = 3
	deadPeriods   = 40

	minRedial = 10 * time.Millisecond
	maxRedial = 500 * time.Millisecond
)

// link keeps a stream open to one address.
type link struct {
	conn *grpc.ClientConn
	stop context.CancelFunc

	// Under Conn.mu.
	stream *stream
	err    error // why the last one ended
}

// stream is one api.Stream, from its first announcement until it breaks.
type stream struct {
	link  *link
	calls *wire.Outbox[*api.Call]
	close context.CancelFunc
	heard atomic.Bool

	// Under Conn.mu.
	view    *api.Announcement
	cancels []uint64
	ping    bool
	quiet   int
	silent  bool
	// routed lasts for as long as this is the route.
	routed  context.Context
	unroute context.CancelFunc
}

func (c *Conn) addLink(address string) {
	if c.links[address] != nil || c.ctx.Err() != nil {
		return
	}
	ctx, stop := context.WithCancel(c.ctx)
	l := &link{stop: stop}
	c.links[address] = l
	if l.conn, l.err = wire.Dial(address, c.config.TLS); l.err != nil {
		return
	}
	c.running.Go(func() {
		defer l.conn.Close()
		c.keep(ctx, l)
	})
}

func (c *Conn) keep(ctx context.Context, l *link) {
	for delay := minRedial; ; delay = min(2*delay, maxRedial) {
		failure := api.AsError(c.serve(ctx, l))
		if failure.Code == api.Error_unauthenticated || failure.Code == api.Error_denied {
			c.fail(failure)
		}
		c.mu.Lock()
		if l.err = failure; l.stream != nil {
			l.stream, delay = nil, minRedial
			c.reroute()
		} else {
			c.notify()
		}
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay/2 + rand.N(delay)):
		}
	}
}

// serve runs one stream, and returns why it ended.
func (c *Conn) serve(ctx context.Context, l *link) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	frames, err := api.NewStreamClient(l.conn).Open(c.authorized(ctx))
	if err != nil {
		return err
	}
	s := &stream{link: l, calls: wire.NewOutbox[*api.Call](), close: cancel}
	c.running.Go(func() { c.send(ctx, s, frames) })
	for {
		frame, err := frames.Recv()
		if err != nil {
			return err
		}
		s.heard.Store(true)
		c.deliver(s, frame.Replies)
		if frame.Announcement != nil {
			c.learn(s, frame.Announcement)
		}
	}
}

func (c *Conn) send(ctx context.Context, s *stream, frames api.Stream_OpenClient) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.calls.Ready():
		}
		frame := &api.Calls{Calls: s.calls.Take()}
		c.mu.Lock()
		frame.Cancels, frame.Acknowledged = s.cancels, c.floor
		ping := s.ping
		s.cancels, s.ping = nil, false
		c.mu.Unlock()
		// A failure to send shows in Recv, with its cause.
		if (len(frame.Calls) > 0 || len(frame.Cancels) > 0) && frames.Send(frame) != nil {
			return
		}
		if ping && frames.Send(&api.Calls{}) != nil {
			return
		}
	}
}

// watch finds streams that have gone silent, which TCP would take minutes to notice, and fails
// calls that have waited too long for a leader.
func (c *Conn) watch() {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.mu.Lock()
			c.checkStreams()
			c.checkPatience()
			c.mu.Unlock()
		case <-c.ctx.Done():
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, pending := range c.pending {
				c.settle(pending, outcome{err: context.Cause(c.ctx), final: true})
			}
			return
		}
	}
}

func (c *Conn) checkStreams() {
	for _, l := range c.links {
		s := l.stream
		if s == nil {
			continue
		}
		if s.heard.Swap(false) {
			s.quiet = 0
		} else if s.quiet > 0 || (s == c.route && len(c.pending) > 0) {
			s.quiet++
		}
		switch s.quiet {
		case 1:
			s.ping = true
			s.calls.Nudge()
		case deadPeriods:
			s.close()
		}
		if silent := s.quiet >= silentPeriods; silent != s.silent {
			s.silent = silent
			c.reroute()
		}
	}
}

func (c *Conn) checkPatience() {
	if c.route != nil || time.Since(c.lostSince) < c.config.Patience {
		return
	}
	for _, pending := range c.pending {
		if time.Since(pending.started) >= c.config.Patience {
			c.settle(pending, outcome{err: c.outage(), final: true})
		}
	}
	c.notify()
}
