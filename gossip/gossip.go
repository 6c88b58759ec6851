// Package gossip tells which members of a pool are alive, using memberlist's
// SWIM protocol over an encrypted channel.
//
// It reports a level, not edges: [Pool.Alive] is the present view, and
// [Pool.Changed] says when to look again, so a slow reader neither stalls the
// protocol nor misses a death. Unlike bare memberlist, a pool heals after a
// partition of any length, because members keep rejoining their seeds.
//
// Anyone who holds the key can forge any member's life or death. Treat what
// gossip says as evidence, never as authority.
package gossip

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
)

// DefaultProbeInterval finds a dead member of a ten-member pool in about two
// seconds.
const DefaultProbeInterval = 400 * time.Millisecond

// Config describes one member.
type Config struct {
	// Name is unique in the pool.
	Name string
	// Listen is the host:port to bind for both UDP and TCP. Port 0 picks one.
	Listen string
	// Advertise is the host:port at which others reach it. The port is ignored
	// if that of Listen is 0.
	Advertise string
	// Key is the pool's AES key, of 16, 24 or 32 bytes.
	Key []byte
	// ProbeInterval sets the pace of failure detection. Zero means
	// DefaultProbeInterval.
	ProbeInterval time.Duration
	Logger        hclog.Logger
}

// Member names a member and its gossip address.
type Member struct {
	Name    string
	Address string
}

// Pool is one member's view of the pool. It is safe for concurrent use.
type Pool struct {
	list    *memberlist.Memberlist
	self    Member
	log     hclog.Logger
	changed chan struct{}
	seeded  chan struct{}
	stop    context.CancelFunc

	mu    sync.Mutex
	alive map[string]bool
	seeds []Member
}

// Start binds the member's port. The pool holds only this member until it is
// given seeds or another member joins it.
func Start(cfg Config) (*Pool, error) {
	p := &Pool{
		log:     cfg.Logger,
		changed: make(chan struct{}, 1),
		seeded:  make(chan struct{}, 1),
		alive:   map[string]bool{},
	}
	conf, err := cfg.memberlist()
	if err != nil {
		return nil, err
	}
	conf.Events = (*events)(p)
	if p.list, err = memberlist.Create(conf); err != nil {
		return nil, fmt.Errorf("gossip on %s: %w", cfg.Listen, err)
	}
	p.self = Member{Name: cfg.Name, Address: p.list.LocalNode().Address()}
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	go p.rejoin(ctx, rejoinProbes*conf.ProbeInterval)
	return p, nil
}

func (cfg Config) memberlist() (*memberlist.Config, error) {
	if len(cfg.Key) == 0 {
		return nil, fmt.Errorf("gossip on %s: no key", cfg.Listen)
	}
	bind, err := net.ResolveTCPAddr("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("gossip address: %w", err)
	}
	advertise, err := net.ResolveTCPAddr("tcp", cfg.Advertise)
	if err != nil {
		return nil, fmt.Errorf("advertised gossip address: %w", err)
	}
	c := memberlist.DefaultLANConfig()
	c.Name, c.SecretKey = cfg.Name, cfg.Key
	if bind.IP != nil {
		c.BindAddr = bind.IP.String()
	}
	c.BindPort = bind.Port
	c.AdvertiseAddr, c.AdvertisePort = advertise.IP.String(), advertise.Port

	c.ProbeInterval = cfg.ProbeInterval
	if c.ProbeInterval == 0 {
		c.ProbeInterval = DefaultProbeInterval
	}
	c.ProbeTimeout = c.ProbeInterval / 2
	c.GossipInterval = c.ProbeInterval / 2
	c.SuspicionMult = 3
	// A member that died may come back at another address.
	c.DeadNodeReclaimTime = time.Nanosecond
	// Compression builds a 64 KiB table for each packet, to save a few bytes.
	c.EnableCompression = false
	// memberlist logs every lost packet as an error.
	c.Logger = cfg.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	return c, nil
}

// Self returns this member's name and advertised address.
func (p *Pool) Self() Member { return p.self }

// Alive reports whether the named member is in the pool. One that is merely
// suspected still is.
func (p *Pool) Alive(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.alive[name]
}

// Changed yields a value after members have joined or died. Changes coalesce,
// and the channel serves one reader.
func (p *Pool) Changed() <-chan struct{} { return p.changed }

// Probe pings m once and reports whether it answered within half a probe
// interval. It works whether or not m is in the pool, so it tells a dead member
// from one that has yet to rejoin.
func (p *Pool) Probe(m Member) bool {
	addr, err := net.ResolveUDPAddr("udp", m.Address)
	if err == nil {
		_, err = p.list.Ping(m.Name, addr)
	}
	return err == nil
}

// Close stops gossiping. To the others, this member has died.
func (p *Pool) Close() error {
	p.stop()
	return p.list.Shutdown()
}

// events receives memberlist's callbacks, which run under its lock and so
// must neither block nor call back.
type events Pool

func (e *events) NotifyJoin(n *memberlist.Node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.alive[n.Name] = true
	signal(e.changed)
}

func (e *events) NotifyLeave(n *memberlist.Node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.alive, n.Name)
	signal(e.changed)
}

func (e *events) NotifyUpdate(*memberlist.Node) {}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
