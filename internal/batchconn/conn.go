// Package batchconn is a gRPC connection to a whole cluster. It keeps a stream to every server,
// packs waiting calls into frames for the leader, and sends them again, under the same identity,
// when the leader changes.
package batchconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/wire"
)

// ErrClosed is returned by calls on a connection that has been closed.
var ErrClosed = errors.New("the client is closed")

// Config says where a cluster is, and who is calling.
type Config struct {
	Servers []string
	// Fixed stops the connection from adding the addresses that servers announce.
	Fixed bool
	TLS   *tls.Config
	Token string
	// Patience is how long a call waits for a cluster that has no leader or is too busy.
	Patience time.Duration
}

// Conn is a grpc.ClientConnInterface.
type Conn struct {
	config  Config
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	// registering is held by the one goroutine that asks for a client id.
	registering chan struct{}

	mu      sync.Mutex
	links   map[string]*link // by address
	changed chan struct{}    // closed when a link comes, goes or fails, and when the route moves
	// The latest leader that any server has named.
	term   uint64
	leader string
	// route is the stream to the leader, or to a server that can forward to it; nil if there is none.
	route     *stream
	lostSince time.Time
	addresses []string

	client  uint64
	next    uint64
	floor   uint64 // no write below this is pending
	pending map[uint64]*call
}

// Open returns once one server has accepted the token, or all have been tried.
func Open(ctx context.Context, config Config) (*Conn, error) {
	c := &Conn{
		config: config, links: map[string]*link{}, changed: make(chan struct{}), registering: make(chan struct{}, 1),
		pending: map[uint64]*call{}, next: 1, floor: 1, lostSince: time.Now(),
	}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.mu.Lock()
	for _, address := range config.Servers {
		c.addLink(address)
	}
	c.mu.Unlock()
	c.running.Go(c.watch)

	_, err := c.await(ctx, func() (*stream, error) {
		if up := c.anyStream(); up != nil {
			return up, nil
		}
		for _, l := range c.links {
			if l.err == nil {
				return nil, nil
			}
		}
		return nil, c.outage()
	})
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close fails every call in progress, and closes the connections.
func (c *Conn) Close() {
	c.fail(ErrClosed)
	c.running.Wait()
}

// Context ends when the connection is closed or its token is refused, with that as its cause.
func (c *Conn) Context() context.Context { return c.ctx }

// Servers returns the addresses that the cluster last announced.
func (c *Conn) Servers() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.addresses
}

// NewStream opens a gRPC stream to the leader, or a server near it. The stream is broken when that
// changes, rather than left hanging on a frozen server.
func (c *Conn) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	started := time.Now()
	var routed context.Context
	route, err := c.await(ctx, func() (*stream, error) {
		if c.route != nil {
			routed = c.route.routed
		} else if time.Since(started) > c.config.Patience {
			return nil, c.outage()
		}
		return c.route, nil
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(c.authorized(ctx))
	stop := context.AfterFunc(routed, cancel)
	finish := grpc.OnFinish(func(error) {
		stop()
		cancel()
	})
	return route.link.conn.NewStream(ctx, description, method, append(slices.Clip(options), finish)...)
}

func (c *Conn) authorized(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, wire.AuthorizationKey, "Bearer "+c.config.Token)
}

// await calls pick, under the lock, after every change until it has an answer.
func (c *Conn) await(ctx context.Context, pick func() (*stream, error)) (*stream, error) {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		picked, err := pick()
		changed := c.changed
		c.mu.Unlock()
		if picked != nil || err != nil {
			return picked, err
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for the cluster: %w", context.Cause(ctx))
		}
	}
	return nil, context.Cause(c.ctx)
}

// learn takes in what a server says of the cluster.
func (c *Conn) learn(from *stream, announcement *api.Announcement) {
	c.mu.Lock()
	defer c.mu.Unlock()
	from.link.stream, from.link.err, from.view = from, nil, announcement
	if announcement.Leader != "" && announcement.Term >= c.term {
		c.term, c.leader = announcement.Term, announcement.Leader
	}
	if announcement.Term >= c.term && len(announcement.Addresses) > 0 {
		c.addresses = slices.Sorted(maps.Values(announcement.Addresses))
		if !c.config.Fixed {
			c.followAddresses(announcement.Addresses[announcement.Server])
		}
	}
	c.reroute()
}

// followAddresses links to the servers that there are now, except the one that is speaking.
func (c *Conn) followAddresses(speaker string) {
	for _, address := range c.addresses {
		if address != speaker {
			c.addLink(address)
		}
	}
	for address, l := range c.links {
		if l.stream == nil && !slices.Contains(c.addresses, address) && !slices.Contains(c.config.Servers, address) {
			l.stop()
			delete(c.links, address)
		}
	}
}

// reroute picks the stream that calls take, and moves those in progress to it.
func (c *Conn) reroute() {
	best, bestScore := (*stream)(nil), 0
	for _, l := range c.links {
		if score := c.score(l.stream); score > bestScore {
			best, bestScore = l.stream, score
		}
	}
	if old := c.route; best != old {
		if old != nil {
			old.unroute()
		}
		if c.route = best; best != nil {
			best.routed, best.unroute = context.WithCancel(c.ctx)
		} else {
			c.lostSince = time.Now()
		}
	}
	for _, sequence := range slices.Sorted(maps.Keys(c.pending)) {
		c.dispatch(c.pending[sequence])
	}
	c.notify()
}

// score ranks a stream as the route; zero rules it out. The present route wins ties.
func (c *Conn) score(s *stream) int {
	if s == nil || s.view.Leader == "" || s.view.Term < c.term {
		return 0
	}
	score := 1
	if s == c.route {
		score++
	}
	if s.view.Server == c.leader {
		score += 2
	}
	if !s.silent {
		score += 4
	}
	return score
}

func (c *Conn) anyStream() *stream {
	for _, l := range c.links {
		if l.stream != nil && !l.stream.silent {
			return l.stream
		}
	}
	return c.route
}

func (c *Conn) notify() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// outage says why there is no route.
func (c *Conn) outage() error {
	if c.anyStream() != nil {
		return api.Errorf(api.Error_unavailable, "the cluster has no leader; a majority of its servers must be running and able to reach each other")
	}
	var causes []string
	for _, address := range slices.Sorted(maps.Keys(c.links)) {
		cause := "no answer"
		if err := c.links[address].err; err != nil {
			cause = err.Error()
		}
		causes = append(causes, address+": "+cause)
	}
	return api.Errorf(api.Error_unavailable, "cannot reach any server (%s); check that they run, and that the context is this cluster's", strings.Join(causes, "; "))
}
