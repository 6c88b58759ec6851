package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/raftstore"
	"github.com/muster-fleet/muster/server/service"
)

// retryPause spaces attempts at a leader that is named and does not answer.
const retryPause = 20 * time.Millisecond

var errNoLeader = api.Errorf(api.Error_unavailable, "the cluster has no leader; a majority of its servers must be running and able to reach each other")

// request is one unary call, from any face.
type request struct {
	method   *method
	passport *nodepb.Passport
	payload  []byte
	stale    bool
	// caller is set by a stream, which has authenticated already.
	caller *api.Caller
}

// call answers a request here, or has the leader answer it.
func (s *Server) call(ctx context.Context, r *request) ([]byte, error) {
	if len(r.payload) > limits.RequestBytes {
		return nil, api.Errorf(api.Error_too_large, "the request is %d bytes long; the limit is %d", len(r.payload), limits.RequestBytes)
	}
	if r.method.rule.Repeatable {
		r.passport.Origin = nil
	} else {
		r.stale = false
	}
	if r.method.rule.Local {
		return s.serve(ctx, r, s.authenticate)
	}
	if r.stale {
		// A write that is repeatable still needs the leader.
		if response, err := s.serve(ctx, r, s.authenticate); !api.HasCode(err, api.Error_unavailable) {
			return response, err
		}
	}
	return s.route(ctx, r)
}

func (s *Server) serve(ctx context.Context, r *request, authenticate func(context.Context, *nodepb.Passport) (*api.Caller, error)) (_ []byte, err error) {
	caller := r.caller
	if caller == nil {
		if caller, err = authenticate(ctx, r.passport); err != nil {
			return nil, err
		}
	}
	if err := authorize(caller, r.method); err != nil {
		return nil, err
	}
	return r.method.handle(service.WithCall(ctx, &service.Call{Caller: caller, Origin: r.passport.Origin, Stale: r.stale}), r.payload)
}

// route hides short elections. It tries again only when that cannot make a write happen twice.
func (s *Server) route(ctx context.Context, r *request) ([]byte, error) {
	var (
		giveUp  time.Time
		unknown error // an attempt that may have been applied
	)
	for {
		leadership, changed := s.Replica.Leadership()
		response, err := s.attempt(ctx, r, leadership, changed)
		if err == nil {
			return response, nil
		}
		switch code := api.AsError(err).Code; {
		case r.passport.Forwarded:
			return nil, err
		case code == api.Error_outcome_unknown && r.method.rule.Repeatable:
			err = errNoLeader
		case code == api.Error_outcome_unknown && r.passport.Origin != nil:
			unknown = err
		case code == api.Error_unavailable:
			err = errNoLeader
		case unknown != nil && (code == api.Error_busy || code == api.Error_client_expired):
			return nil, unknown
		default:
			return nil, err
		}
		if unknown != nil {
			err = unknown
		}
		if giveUp.IsZero() || (r.method.rule.Waits && time.Since(giveUp) > time.Second) {
			giveUp = time.Now().Add(limits.LeaderWait)
		} else if time.Now().After(giveUp) {
			return nil, err
		}
		select {
		case <-changed:
		case <-time.After(retryPause):
		case <-ctx.Done():
			return nil, err
		case <-s.stopping.Done():
			return nil, err
		}
	}
}

// attempt brings a request to the given leader. Whatever could hang is ended by a change of leader.
func (s *Server) attempt(ctx context.Context, r *request, leadership raftstore.Leadership, changed <-chan struct{}) ([]byte, error) {
	leading := leadership.LeaderID == s.Self.ID
	switch {
	case leading && !r.method.rule.Waits:
		return s.serve(ctx, r, s.authenticateAsLeader)
	case !leading && (leadership.LeaderID == "" || r.passport.Forwarded):
		return nil, errNoLeader
	}

	term, cancel := context.WithCancel(ctx)
	defer cancel()
	var stopping <-chan struct{}
	if r.method.rule.Waits {
		stopping = s.stopping.Done()
	}
	go func() {
		defer cancel()
		for now := leadership; now.LeaderID == leadership.LeaderID && now.Term == leadership.Term; now, changed = s.Replica.Leadership() {
			select {
			case <-changed:
			case <-stopping:
				return
			case <-term.Done():
				return
			}
		}
	}()
	if !leading {
		return s.forward(term, r, leadership)
	}
	response, err := s.serve(term, r, s.authenticateAsLeader)
	if err != nil && term.Err() != nil {
		err = api.Errorf(api.Error_outcome_unknown, "the leader changed while the call waited")
	}
	return response, err
}

func (s *Server) forward(ctx context.Context, r *request, leadership raftstore.Leadership) ([]byte, error) {
	conn, err := s.Peer(leadership.LeaderID, leadership.LeaderAddress)
	if err != nil {
		return nil, err
	}
	// Connecting first tells "never sent" from "may have been applied".
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		conn.Connect()
		if state == connectivity.TransientFailure {
			conn.ResetConnectBackoff()
			return nil, errNoLeader
		}
		if !conn.WaitForStateChange(ctx, state) {
			return nil, errNoLeader
		}
	}
	passport := r.passport.CloneVT()
	passport.Forwarded = true
	encoded, err := passport.MarshalVT()
	if err != nil {
		return nil, err
	}
	var response wire.Raw
	ctx = metadata.NewOutgoingContext(ctx, metadata.Pairs(forwardKey, string(encoded)))
	err = conn.Invoke(ctx, r.method.name, (*wire.Raw)(&r.payload), &response)
	if err == nil {
		return response, nil
	}
	if failure := api.AsError(err); failure.Code != api.Error_outcome_unknown {
		return nil, failure
	}
	return nil, api.Errorf(api.Error_outcome_unknown,
		"the leader was lost before it could say whether the change was made; a request with an Idempotency-Key is safe to send again")
}

type peerKey struct{ id, address string }

// Peer returns the connection to another server, over which this one calls in its own name.
func (s *Server) Peer(id, address string) (*grpc.ClientConn, error) {
	s.peersMu.Lock()
	defer s.peersMu.Unlock()
	key := peerKey{id, address}
	if s.peers[key] == nil {
		conn, err := wire.Dial(address, s.tls.DialServer(id))
		if err != nil {
			return nil, err
		}
		s.peers[key] = conn
	}
	return s.peers[key], nil
}
