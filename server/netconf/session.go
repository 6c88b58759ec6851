package netconf

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yang"
	"github.com/muster-fleet/muster/server/replica"
)

// renewalsPerLease leaves room for an election and for renewals that fail.
const renewalsPerLease = 4

// session is one client's. One goroutine answers its requests and sends its notifications, so each
// comes whole and in order, and only that goroutine uses the fields below configs.
type session struct {
	*Server
	id      uint64
	token   *statepb.Token
	store   string
	framer  framer
	leases  nodepb.NetconfClient
	configs api.ConfigsClient

	stopLease context.CancelFunc
	// extensions are the lock capabilities that both hellos list.
	extensions []string
	claim      *claim
	// grants brings the end of a claim's wait from the leader, sooner than this server's copy shows it.
	grants chan *api.StoreLock
	// lost is why the latest lock was taken away, until the client locks or unlocks again.
	lost *api.Error
	// excused are the datastores whose lock a commit has ended, so that one unlock still succeeds.
	excused      datastore
	subscription *subscription
	// outbox holds the notifications that follow the reply that is being made.
	outbox [][]byte
	closed bool
	// fatal ends the session once its reply has gone.
	fatal error
}

func (s *Server) newSession(token *statepb.Token, store string, channel io.ReadWriter, hangUp func(error)) *session {
	user := s.rpc.AsToken(token.Hash)
	return &session{
		Server: s, token: token, store: store, leases: nodepb.NewNetconfClient(user), configs: api.NewConfigsClient(user),
		grants: make(chan *api.StoreLock),
		framer: framer{
			in: bufio.NewReader(channel), out: channel, large: s.large, abort: hangUp,
			maxBytes: limits.NetconfMessageBytes, patience: limits.NetconfPatience,
		},
	}
}

// run serves the session until it ends, and returns nil if the client closed it.
func (s *session) run(ctx context.Context, host string, greeted func()) (err error) {
	opened, err := s.leader.OpenNetconf(ctx, &statepb.OpenNetconf{User: s.token.Name, Store: s.store, SourceHost: host})
	if err != nil {
		return err
	}
	s.id = opened.Id
	defer func() { s.leave(ctx, err) }()
	var leased context.Context
	leased, s.stopLease = context.WithCancel(ctx)
	go func() {
		if err := s.keepLease(leased); leased.Err() == nil {
			s.framer.abort(err)
		}
	}()
	if err := s.greet(ctx); err != nil {
		return err
	}
	greeted()
	return s.converse(ctx)
}

// leave frees the session's locks. If it cannot, the end of the lease does.
func (s *session) leave(ctx context.Context, err error) {
	if s.stopLease(); s.subscription != nil {
		s.subscription.stop()
	}
	if s.closed {
		return
	}
	reason := statepb.EndNetconf_other
	if errors.Is(context.Cause(ctx), errSlow) {
		reason = statepb.EndNetconf_timeout
	} else if errors.Is(err, io.EOF) {
		reason = statepb.EndNetconf_dropped
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	_ = s.end(ctx, &statepb.EndNetconf{Session: s.id, Reason: reason})
}

func (s *session) end(ctx context.Context, request *statepb.EndNetconf) error {
	if _, err := s.leader.EndNetconf(ctx, request); !api.HasCode(err, api.Error_session_expired) {
		return err
	}
	return nil
}

// keepLease renews the session until it has ended, its token has, or ctx does.
func (s *session) keepLease(ctx context.Context) error {
	changed, stop := s.rpc.Replica.Subscribe(replica.Interest{Session: s.id}, replica.Interest{Topic: api.Event_access, Key: s.token.Name})
	defer stop()
	due := time.NewTicker(limits.NetconfLease / renewalsPerLease)
	defer due.Stop()
	for {
		select {
		case <-due.C:
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
		_, err := s.leases.RenewNetconf(ctx, &api.SessionRequest{Session: s.id})
		if api.HasCode(err, api.Error_session_expired) || api.HasCode(err, api.Error_unauthenticated) {
			return err
		}
	}
}

// read returns the latest state, if the token may still see it, and the schema that the store has there.
func (s *session) read(ctx context.Context) (*fsm.State, *yang.Schema, error) {
	state, err := s.latest(ctx)
	if err != nil {
		return nil, nil, err
	}
	if token, ok := state.Access.TokenByHash(s.token.Hash); !ok || access.Expired(token, time.Now()) {
		return nil, nil, api.Errorf(api.Error_unauthenticated, "the token %q has been revoked, or has expired", s.token.Name)
	}
	schema, err := s.schemaIn(state)
	return state, schema, err
}

func (s *session) schemaIn(state *fsm.State) (*yang.Schema, error) {
	return s.rpc.Schemas.Of(state.Configs.Store(s.store))
}

// greet exchanges hellos (RFC 6241, section 8.1).
func (s *session) greet(ctx context.Context) error {
	state, schema, err := s.read(ctx)
	if err != nil {
		return err
	}
	ours := branch("hello", s.library(state, schema).capabilities(), leaf("session-id", s.id))
	if err := s.framer.write(ours.in(baseNamespace).AppendXML([]byte(declaration))); err != nil {
		return err
	}
	m, err := s.framer.read(ctx)
	defer m.release()
	if err != nil {
		return err
	}
	theirs, err := parse(m.text)
	if err != nil {
		return err
	}
	var offered []string
	for _, capability := range theirs.FindElements("capabilities/capability") {
		uri, _, _ := strings.Cut(trimmed(capability), "?")
		offered = append(offered, uri)
	}
	s.framer.chunked = slices.Contains(offered, base11)
	s.extensions = slices.DeleteFunc(api.LockCapabilities(), func(name string) bool { return !slices.Contains(offered, extensionNamespace+name) })
	if theirs.Tag != "hello" || !unqualified(theirs.NamespaceURI()) || theirs.SelectElement("session-id") != nil ||
		!s.framer.chunked && !slices.Contains(offered, base10) {
		return errors.New("the client's first message is not a hello with a base capability and no session-id")
	}
	return nil
}

// arrival is what one read of the framer gave.
type arrival struct {
	*message
	err error
}

func (s *session) converse(ctx context.Context) error {
	arrivals := make(chan arrival)
	go func() {
		for a := (arrival{}); a.err == nil; {
			a.message, a.err = s.framer.read(ctx)
			select {
			case arrivals <- a:
			case <-ctx.Done():
				a.release()
				return
			}
		}
	}()
	lockChanged, stop := s.rpc.Replica.Subscribe(replica.Interest{Topic: api.Event_lock, Key: lockKey(s.store)})
	defer stop()
	for !s.closed {
		var events <-chan struct{}
		if s.subscription != nil {
			events = s.subscription.changed
		}
		var err error
		select {
		case a := <-arrivals:
			err = s.receive(ctx, a)
		case lock := <-s.grants:
			s.follow(lock)
		case <-lockChanged:
			s.followIn(s.rpc.Replica.View())
		case <-events:
			err = s.publish()
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err == nil {
			err = s.flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) flush() (err error) {
	for ; err == nil && len(s.outbox) > 0; s.outbox = s.outbox[1:] {
		err = s.framer.write(s.outbox[0])
	}
	return err
}

// receive answers a message, and returns the error that ends the session, if any.
func (s *session) receive(ctx context.Context, a arrival) error {
	var reply []byte
	if a.err == nil {
		reply = s.answer(ctx, a.text)
	} else if errors.Is(a.err, errTooBig) {
		request, _ := parse(a.text[:min(len(a.text), limits.NetconfSmallBytes)])
		reply = s.refusal(request, failure(tooBig, "a message has at most %d MiB; the session ends", s.framer.maxBytes>>20))
	}
	if a.release(); reply == nil {
		return a.err
	}
	return errors.Join(a.err, s.fatal, s.framer.write(reply))
}
