package fanout

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
)

// Order is what the controller sent to this host with [Root.Send].
type Order struct {
	Payload, Private []byte
	// Epoch and Term name the controller. They never fall while a link runs:
	// an order from an earlier controller is not delivered.
	Epoch, Term uint64
	// Fresh is whether the order left the controller within the last few
	// heartbeats. Start nothing on one that did not: it may have been cancelled
	// while this host was frozen. The link has already asked for it again.
	Fresh bool
	// Level is the host's depth in the tree, where the controller is 0.
	Level int
	// Children are the hosts below this relay that the order is also for.
	Children []string
}

// Handler is the agent's side of the run protocol.
type Handler interface {
	// Attached is called for each new stream, before any order on it. The host
	// is Ready once the reports made during the call have been sent.
	Attached()
	// Order is called for each order in turn, and must not block.
	Order(Order)
	// Answer replies to [Root.Ask], in at most limits.ReportBytes. Each call has
	// its own goroutine, and ctx ends with the stream.
	Answer(ctx context.Context, question []byte) []byte
}

// LinkConfig describes an agent to its link.
type LinkConfig struct {
	Name  string
	Facts *statepb.HostFacts
	// Secret is shared with the servers, and seals the stream through a relay.
	Secret []byte
	// Servers are the addresses to start from. There must be at least one.
	Servers []string
	TLS     *pki.Credentials
	// Learn, if set, is told the cluster's servers on attaching and when they change.
	Learn func(servers []*nodepb.LinkParent)
	// Relay is set if the agent accepts children.
	Relay  *Relay
	Logger hclog.Logger
}

// Link is an agent's place in the tree: one stream to one parent, replaced
// whenever it breaks. It is also a gRPC connection to the parent of the moment.
type Link struct {
	cfg     LinkConfig
	started time.Time
	clock   clock
	current atomic.Pointer[session]

	// The rest belongs to Run.
	servers     []string
	interval    time.Duration
	attempts    uint64
	epoch, term uint64
}

var errDetached = api.Errorf(api.Error_unavailable, "the agent is not connected to a parent")

// NewLink returns a link, which does nothing until it is Run.
func NewLink(cfg LinkConfig) *Link {
	return &Link{cfg: cfg, started: time.Now(), servers: cfg.Servers, interval: limits.Heartbeat}
}

// Run keeps the agent attached until ctx ends, and then says goodbye and
// returns nil. It returns an error only if the cluster has shut the host out.
func (l *Link) Run(ctx context.Context, handler Handler) error {
	var (
		why      = &nodepb.LinkHello{Cause: nodepb.LinkHello_first}
		move     *nodepb.LinkParent
		untried  []string
		failures int // rounds in which no server kept the agent
	)
	for ctx.Err() == nil {
		parent := move
		if parent == nil {
			if len(untried) == 0 {
				untried = shuffled(l.servers)
			}
			parent, untried = &nodepb.LinkParent{Address: untried[0]}, untried[1:]
		}
		s := &session{link: l, handler: handler, parent: parent}
		err := s.run(ctx, why, l.patience(failures))
		switch {
		case ctx.Err() != nil:
			continue
		case !parent.Relay && (api.HasCode(err, api.Error_denied) || api.HasCode(err, api.Error_unauthenticated)):
			return api.AsError(err)
		case s.move != nil:
			why, move = &nodepb.LinkHello{Cause: nodepb.LinkHello_moved}, s.move
			continue
		case s.welcomed:
			why = &nodepb.LinkHello{Cause: nodepb.LinkHello_parent_lost, Detail: detail(err)}
			if api.HasCode(err, api.Error_conflict) {
				why.Cause = nodepb.LinkHello_dismissed
			}
			l.cfg.Logger.Warn("lost the parent", "address", parent.Address, "error", why.Detail)
			if s.acks > 1 {
				failures = 0
			}
			// The parent just lost is the least likely to answer.
			untried = slices.DeleteFunc(shuffled(l.servers), func(a string) bool { return a == parent.Address })
		case move != nil:
			why = &nodepb.LinkHello{Cause: nodepb.LinkHello_move_failed, Detail: detail(err)}
			l.cfg.Logger.Warn("could not move", "parent", move.Name, "error", why.Detail)
			move, untried = nil, nil
			continue
		case len(untried) > 0:
			continue
		case failures&(failures-1) == 0: // ever more rarely
			l.cfg.Logger.Warn("no server answers; still trying", "servers", l.servers, "error", detail(err))
		}
		move = nil
		l.pause(ctx, failures)
		failures++
	}
	return nil
}

// pause waits a random time, so that a fleet does not come back all at once.
// Its bound doubles with each failure, from an eighth of a heartbeat to four.
func (l *Link) pause(ctx context.Context, failures int) {
	select {
	case <-ctx.Done():
	case <-time.After(rand.N(l.interval / 8 << min(failures, 5))):
	}
}

// patience is how long a parent has to answer a hello. It is short at first,
// to get past a frozen server, and longer if they are all just slow.
func (l *Link) patience(failures int) time.Duration {
	return limits.SilentBeats * max(l.interval, limits.Heartbeat) * time.Duration(min(max(failures, 1), 3))
}

// Addresses returns where the parents listen, sorted.
func Addresses(parents []*nodepb.LinkParent) (addresses []string) {
	for _, parent := range parents {
		addresses = append(addresses, parent.Address)
	}
	slices.Sort(addresses)
	return addresses
}

func shuffled(addresses []string) []string {
	addresses = slices.Clone(addresses)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return addresses
}

// detail makes an error fit to be stored in a host's history.
func detail(err error) string {
	text := strings.Join(strings.FieldsFunc(api.AsError(err).GetMessage(), unicode.IsControl), " ")
	return strings.ToValidUTF8(text[:min(len(text), limits.HostReasonBytes/2)], "")
}

// Report sends a payload of at most limits.ReportBytes to the controller's
// [Inbox]. It never blocks, and reports whether the payload was queued, which it
// is not while the agent has no parent. The caller must not change the bytes afterwards.
func (l *Link) Report(payload []byte) bool {
	s := l.current.Load()
	return s != nil && s.report(&nodepb.LinkReport{Payload: payload})
}

// Invoke makes a unary call to the present parent.
func (l *Link) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	s := l.current.Load()
	if s == nil {
		return errDetached
	}
	return s.conn.Invoke(ctx, method, request, reply, options...)
}

// NewStream opens a stream to the present parent. It breaks if the agent leaves that parent.
func (l *Link) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := l.current.Load()
	if s == nil {
		return nil, errDetached
	}
	return s.conn.NewStream(ctx, desc, method, options...)
}
