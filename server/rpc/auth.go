package rpc

import (
	"context"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/fsm/access"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
	"github.com/muster-fleet/muster/server/service"
)

// forwardKey carries a nodepb.Passport from the server that first received a call.
const forwardKey = "muster-passport-bin"

// passportOf reads a call's credential. Only a server may pass on somebody else's, and then its own
// counts for nothing.
func passportOf(ctx context.Context) (*nodepb.Passport, error) {
	var node pki.Identity
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			node, _ = pki.PeerOf(info.State)
		}
	}
	passport := &nodepb.Passport{}
	if forwarded := header(ctx, forwardKey); forwarded != "" && node.Role == api.Rule_server {
		err := passport.UnmarshalVT([]byte(forwarded))
		passport.Forwarded = true
		return passport, err
	}
	if authorization := header(ctx, wire.AuthorizationKey); authorization != "" {
		scheme, token, _ := strings.Cut(strings.TrimSpace(authorization), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return nil, api.Errorf(api.Error_unauthenticated, "the Authorization header must be `Bearer TOKEN`")
		}
		passport.TokenHash = pki.HashToken(token)
	} else if node.Role.IsNode() {
		passport.Node = &api.Caller{Name: node.Name, Role: node.Role, Id: node.ID}
	}
	return passport, nil
}

func header(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// identify checks a credential against a state. The caller is nil if there is none.
func identify(state *access.State, passport *nodepb.Passport) (*api.Caller, error) {
	if claimed := passport.Node; claimed != nil {
		if node, ok := state.Node(claimed.Role, claimed.Name); !ok || node.Id != claimed.Id {
			return nil, api.Errorf(api.Error_unauthenticated,
				"the %s %q has been removed from the cluster; to enrol it again, start it with an empty data folder and a join token", claimed.Role, claimed.Name)
		}
		return claimed, nil
	}
	if passport.TokenHash == nil {
		return nil, nil
	}
	switch token, ok := state.TokenByHash(passport.TokenHash); {
	case !ok:
		return nil, api.Errorf(api.Error_unauthenticated, "the cluster does not know that token; it is mistyped, revoked, or from another cluster")
	case token.Role.IsNode():
		return nil, api.Errorf(api.Error_unauthenticated, "that is a join token, which only enrols nodes; use one from `muster token create NAME --role ROLE`")
	case access.Expired(token, time.Now()):
		return nil, api.Errorf(api.Error_unauthenticated, "the token %q has expired; ask an admin for a new one", token.Name)
	default:
		return &api.Caller{Name: token.Name, Role: token.Role}, nil
	}
}

// authenticate is identify for a server that may be behind: only the leader can refuse for good.
func (s *Server) authenticate(ctx context.Context, passport *nodepb.Passport) (*api.Caller, error) {
	if caller, err := identify(s.Replica.View().Access, passport); err == nil {
		return caller, nil
	}
	credential := &nodepb.Passport{TokenHash: passport.TokenHash, Node: passport.Node, Forwarded: passport.Forwarded}
	response, err := s.route(ctx, &request{method: s.methods[api.Access_WhoAmI_FullMethodName], passport: credential})
	if err != nil {
		return nil, err
	}
	caller := &api.Caller{}
	return caller, caller.UnmarshalVT(response)
}

// authenticateAsLeader refuses only after a linearizable read, for it may have been deposed.
func (s *Server) authenticateAsLeader(ctx context.Context, passport *nodepb.Passport) (*api.Caller, error) {
	if caller, err := identify(s.Replica.View().Access, passport); err == nil {
		return caller, nil
	}
	state, err := s.Replica.Latest(ctx)
	if err != nil {
		return nil, err
	}
	if state.Access.Cluster().Id == "" {
		return nil, api.Errorf(api.Error_unavailable, "the cluster is still being founded")
	}
	return identify(state.Access, passport)
}

func authorize(caller *api.Caller, m *method) error {
	switch {
	case caller.GetRole().Allows(m.rule.Role):
		return nil
	case caller == nil:
		return service.ErrNoCredential
	default:
		return api.Errorf(api.Error_denied, "%s needs the role %s, and %q has the role %s", path.Base(m.name), m.rule.Role, caller.Name, caller.Role)
	}
}
