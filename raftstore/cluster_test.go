package raftstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/muster-fleet/muster/raftstore/internal/disk"
)

// testTimeout bounds every wait. It is reached only when a test fails.
const testTimeout = 60 * time.Second

// ledger is a machine that lists its commands. "timer D" sets a timer, and
// "unknown" is a command from a newer release.
type ledger struct {
	mu    sync.Mutex
	state ledgerState
	// Not replicated:
	restores int
	stamps   []Stamp
	gate     chan struct{} // if set, Apply waits for it to close
}

type ledgerState struct {
	Commands     []string
	Timer, Fired time.Duration
}

func (l *ledger) Apply(stamp Stamp, commands [][]byte) ([]int, error) {
	if gate := l.read().gate; gate != nil {
		<-gate
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stamps = append(l.stamps, stamp)
	if l.state.Timer != 0 && stamp.Time >= l.state.Timer {
		l.state.Timer, l.state.Fired = 0, stamp.Time
	}
	var results []int
	for _, command := range commands {
		text := string(command[:min(len(command), 40)])
		if text == "unknown" {
			return nil, ErrNewer
		}
		if delay, err := time.ParseDuration(strings.TrimPrefix(text, "timer ")); err == nil {
			l.state.Timer = stamp.Time + delay
		}
		l.state.Commands = append(l.state.Commands, text)
		results = append(results, len(l.state.Commands))
	}
	return results, nil
}

func (l *ledger) NextDeadline() (time.Duration, bool) {
	timer := l.read().state.Timer
	return timer, timer != 0
}

func (l *ledger) Snapshot() func(io.Writer) error {
	state := l.read().state
	return func(w io.Writer) error { return json.NewEncoder(w).Encode(state) }
}

func (l *ledger) Restore(r io.Reader) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.restores++
	l.state = ledgerState{}
	return json.NewDecoder(r).Decode(&l.state)
}

func (l *ledger) read() *ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &ledger{state: l.state, restores: l.restores, stamps: l.stamps, gate: l.gate}
}

func (l *ledger) block() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	gate := make(chan struct{})
	l.gate = gate
	return sync.OnceFunc(func() { close(gate) })
}

// cluster runs servers in this process, over loopback. A server's address is a
// name that the cluster resolves, so it can restart on any port.
type cluster struct {
	t       testing.TB
	ctx     context.Context
	adjust  func(*Config)
	servers []*server

	mu    sync.Mutex
	ports map[string]string
	cut   map[[2]string]bool // from, to
}

type server struct {
	*Store[int]
	id, dir, address string
	ledger           *ledger
	fault            atomic.Pointer[func() error] // precedes each use of the disk
}

func newCluster(t testing.TB, size int, adjust func(*Config)) *cluster {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	t.Cleanup(cancel)
	c := &cluster{t: t, ctx: ctx, adjust: adjust, ports: map[string]string{}, cut: map[[2]string]bool{}}
	c.must(c.add().Bootstrap())
	for range size - 1 {
		s := c.add()
		c.onLeader(func(leader *server) error { return leader.AddServer(ctx, s.id, s.address) })
	}
	c.converge()
	return c
}

// steady gives Raft's timers no chance to fire, however busy the machine.
func steady(config *Config) { config.ElectionTimeout = testTimeout }

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) add() *server {
	id := fmt.Sprint("s", len(c.servers)+1)
	s := &server{id: id, dir: c.t.TempDir(), address: id + ":1"}
	c.servers = append(c.servers, s)
	c.must(c.open(s))
	return s
}

func (c *cluster) open(s *server) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	config := Config{ID: s.id, Address: s.address, Dir: s.dir, Network: network{listener, c, s.id, s.address}}
	config.faults = &disk.Unreliable{Before: func() error {
		if fault := s.fault.Load(); fault != nil {
			return (*fault)()
		}
		return nil
	}}
	if testing.Verbose() {
		config.Logger = hclog.New(&hclog.LoggerOptions{Name: s.id, Output: os.Stderr})
	}
	if c.adjust != nil {
		c.adjust(&config)
	}
	machine := &ledger{}
	store, err := Open(config, machine)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	c.mu.Lock()
	c.ports[s.address] = listener.Addr().String()
	c.mu.Unlock()
	s.Store, s.ledger = store, machine
	c.t.Cleanup(func() { c.kill(s) })
	return nil
}

// kill cuts a server's power: it says nothing to the others, and loses what it has not synced.
func (c *cluster) kill(s *server) {
	s.stop(errClosed)
	s.fault.Store(new(func() error { return errClosed }))
	_ = s.Close() // fails to drain the journal
	s.fault.Store(nil)
}

// stall makes a server's disk hang until resume is called.
func (s *server) stall(t testing.TB) (resume func()) {
	resumed := make(chan struct{})
	s.fault.Store(new(func() error {
		select {
		case <-resumed:
			return nil
		case <-t.Context().Done():
			return errClosed
		}
	}))
	return func() { close(resumed) }
}

func (c *cluster) running() []*server {
	return slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return s.ctx.Err() != nil })
}

func (c *cluster) others(s *server) []*server {
	return slices.DeleteFunc(c.running(), func(other *server) bool { return other == s })
}

func (c *cluster) until(what string, done func() bool) {
	c.t.Helper()
	if !poll(c.ctx, 5*time.Millisecond, done) {
		c.t.Fatal("timed out waiting until", what)
	}
}

// leader returns the server that leads in the latest term among those given, or all.
func (c *cluster) leader(among ...*server) (leader *server) {
	c.t.Helper()
	if among == nil {
		among = c.running()
	}
	c.until("there is a leader", func() bool {
		leader = slices.MaxFunc(among, func(a, b *server) int { return int(2*(a.term()-b.term())) + a.rank() - b.rank() })
		return leader.rank() == 1
	})
	return leader
}

func (s *server) term() uint64 { return s.raft.CurrentTerm() }

func (s *server) rank() int {
	if view, _ := s.Leadership(); view.Leading && view.Term == s.term() {
		return 1
	}
	return 0
}

// onLeader repeats a request through elections, which a busy machine may cause at any time.
func (c *cluster) onLeader(request func(*server) error, among ...*server) {
	c.t.Helper()
	var err error
	c.until("a leader takes the request", func() bool {
		err = request(c.leader(among...))
		return !errors.Is(err, ErrNotLeader) && !errors.Is(err, ErrUnknownOutcome)
	})
	c.must(err)
}

func (c *cluster) write(command string, among ...*server) {
	c.t.Helper()
	c.onLeader(func(leader *server) error { return leader.write(c.ctx, command) }, among...)
}

func (s *server) write(ctx context.Context, command string) error {
	_, err := s.Propose(ctx, Proposal{Command: []byte(command)})
	return err
}

// converge waits until all running servers hold the same commands, and returns them.
func (c *cluster) converge() (commands []string) {
	c.t.Helper()
	c.until("all servers agree", func() bool {
		leader := c.leader()
		commands = leader.ledger.read().state.Commands
		return !slices.ContainsFunc(c.running(), func(s *server) bool {
			return s.applied.Load() < leader.applied.Load() || !slices.Equal(s.ledger.read().state.Commands, commands)
		})
	})
	return commands
}

// isolate silently drops all traffic between s and the rest until heal is called.
func (c *cluster) isolate(s *server, from ...*server) (heal func()) {
	if from == nil {
		from = c.others(s)
	}
	set := func(cut bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, other := range from {
			c.cut[[2]string{s.id, other.id}], c.cut[[2]string{other.id, s.id}] = cut, cut
		}
	}
	set(true)
	return func() { set(false) }
}

type network struct {
	net.Listener
	cluster     *cluster
	id, address string
}

func (n network) Close() error {
	n.cluster.mu.Lock()
	if n.cluster.ports[n.address] == n.Addr().String() {
		delete(n.cluster.ports, n.address)
	}
	n.cluster.mu.Unlock()
	return n.Listener.Close()
}

func (n network) Dial(ctx context.Context, id, address string) (net.Conn, error) {
	n.cluster.mu.Lock()
	port, listening := n.cluster.ports[address]
	n.cluster.mu.Unlock()
	if !listening {
		return nil, syscall.ECONNREFUSED
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", port)
	if err != nil {
		return nil, err
	}
	return &link{Conn: conn, cluster: n.cluster, ends: [2]string{n.id, id}}, nil
}

// link loses everything from the first write that meets a cut.
type link struct {
	net.Conn
	cluster *cluster
	ends    [2]string
	lost    bool
}

func (l *link) Write(p []byte) (int, error) {
	l.cluster.mu.Lock()
	l.lost = l.lost || l.cluster.cut[l.ends]
	l.cluster.mu.Unlock()
	if l.lost {
		return len(p), nil
	}
	return l.Conn.Write(p)
}
