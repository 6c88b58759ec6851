package rpc

import (
	"context"
	"crypto/sha256"
	"strconv"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/server/replica"
	"github.com/muster-fleet/muster/server/service"
)

var errStopping = api.Errorf(api.Error_unavailable, "this server is stopping")

func (s *Server) unaryHandler(m *method) grpc.MethodHandler {
	return func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var payload wire.Raw
		if err := decode(&payload); err != nil {
			return nil, err
		}
		response, err := s.callUnary(ctx, m, payload)
		if err != nil {
			return nil, api.AsError(err)
		}
		return (*wire.Raw)(&response), nil
	}
}

func (s *Server) callUnary(ctx context.Context, m *method, payload []byte) ([]byte, error) {
	passport, err := passportOf(ctx)
	if err != nil {
		return nil, err
	}
	if key := header(ctx, wire.IdempotencyKey); key != "" {
		if err := limits.CheckText("the Idempotency-Key", key, limits.IdempotencyKeyBytes); err != nil {
			return nil, err
		}
		passport.Origin = &statepb.Origin{Key: key, Fingerprint: fingerprint(m.name, payload)}
	}
	stale, _ := strconv.ParseBool(header(ctx, wire.StaleKey))
	return s.call(ctx, &request{method: m, passport: passport, payload: payload, stale: stale})
}

// fingerprint is the same for two encodings of one request.
func fingerprint(method string, payload []byte) []byte {
	sum := sha256.Sum256(append([]byte(method), wire.Canonical(method, payload)...))
	return sum[:16]
}

// streamHandler admits a stream, and ends it when its credential does or the server stops.
func (s *Server) streamHandler(m *method, handler grpc.StreamHandler) grpc.StreamHandler {
	return func(implementation any, stream grpc.ServerStream) error {
		ctx, cancel := context.WithCancel(stream.Context())
		defer cancel()
		revision := s.Replica.View().Revision()
		passport, caller, err := s.admit(ctx, m)
		if err != nil {
			return api.AsError(err)
		}
		changed, unsubscribe := s.Replica.Subscribe(replica.Interest{Topic: api.Event_access, Key: caller.GetName()})
		defer unsubscribe()
		if s.Replica.View().Revision() != revision {
			// It may have been revoked just before the subscription.
			if _, err := s.authenticate(ctx, passport); err != nil {
				return api.AsError(err)
			}
		}

		// The handler runs aside, since only returning from here interrupts its Recv.
		done := make(chan error, 1)
		go func() {
			done <- handler(implementation, streamWith{stream, service.WithCall(ctx, &service.Call{Caller: caller})})
		}()
		for {
			select {
			case err := <-done:
				if err != nil {
					return api.AsError(err)
				}
				return nil
			case <-s.stopping.Done():
				return errStopping
			case <-changed:
			case <-s.expiry(passport):
			}
			if _, err := s.authenticate(ctx, passport); err != nil {
				return api.AsError(err)
			}
		}
	}
}

func (s *Server) admit(ctx context.Context, m *method) (*nodepb.Passport, *api.Caller, error) {
	passport, err := passportOf(ctx)
	if err != nil {
		return nil, nil, err
	}
	caller, err := s.authenticate(ctx, passport)
	if err != nil {
		return nil, nil, err
	}
	return passport, caller, authorize(caller, m)
}

// expiry fires when a token runs out; never, if it does not.
func (s *Server) expiry(passport *nodepb.Passport) <-chan time.Time {
	token, _ := s.Replica.View().Access.TokenByHash(passport.TokenHash)
	if token.GetWallExpires() == 0 {
		return nil
	}
	// The leader has the last word, and its clock may be a little behind this one.
	return time.After(max(time.Until(time.Unix(0, token.WallExpires)), 100*time.Millisecond))
}

type streamWith struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWith) Context() context.Context { return s.ctx }
