package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/server/replica"
)

// Access serves api.Access.
type Access struct{ *Core }

// CreateToken issues a token. Only its hash enters the log.
func (s Access) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.Token, error) {
	seed := request.Seed
	if len(seed) == 0 {
		seed = pki.Random()
	}
	secret := pki.BearerToken(seed)
	if request.Role.IsNode() {
		state, err := s.Replica.Latest(ctx)
		if err != nil {
			return nil, err
		}
		secret = pki.JoinToken(state.Access.Cluster().CaCertificate, seed)
	}
	token, err := newToken(request, pki.HashToken(secret))
	if err != nil {
		return nil, err
	}
	stored, err := replica.As[statepb.Token](s.write(ctx, accessCommand(&statepb.AccessCommand{Op: &statepb.AccessCommand_CreateToken{CreateToken: token}})))
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(stored.Hash, token.Hash) {
		return nil, api.Errorf(api.Error_exists, "an earlier attempt created the token %q, whose secret cannot be shown again; revoke it and create another", stored.Name)
	}
	described := describeToken(stored)
	described.Token = secret
	return described, nil
}

// ListTokens reads every token, without secrets.
func (s Access) ListTokens(ctx context.Context, _ *api.ListTokensRequest) (*api.ListTokensResponse, error) {
	state, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListTokensResponse{}
	for token := range state.Access.Tokens() {
		response.Tokens = append(response.Tokens, describeToken(token))
	}
	return response, nil
}

// RevokeToken deletes a token.
func (s Access) RevokeToken(ctx context.Context, request *api.RevokeTokenRequest) (*api.Token, error) {
	if err := limits.CheckName("the token's name", request.Name); err != nil {
		return nil, err
	}
	token, err := replica.As[statepb.Token](s.write(ctx, accessCommand(&statepb.AccessCommand{Op: &statepb.AccessCommand_RevokeToken{RevokeToken: request.Name}})))
	if err != nil {
		return nil, err
	}
	return describeToken(token), nil
}

// WhoAmI names the caller.
func (Access) WhoAmI(ctx context.Context, _ *api.WhoAmIRequest) (*api.Caller, error) {
	if caller := CallOf(ctx).Caller; caller != nil {
		return caller, nil
	}
	return nil, ErrNoCredential
}

// ErrNoCredential refuses a call that has neither a token nor a certificate.
var ErrNoCredential = api.Errorf(api.Error_unauthenticated, "this call needs a token: send the header `Authorization: Bearer TOKEN`")

func newToken(request *api.CreateTokenRequest, hash []byte) (*statepb.Token, error) {
	now, ttl := time.Now(), request.Ttl.AsDuration()
	token := &statepb.Token{Name: request.Name, Role: request.Role, Hash: hash, WallCreated: now.UnixNano()}
	switch {
	case request.Role < api.Rule_viewer || request.Role > api.Rule_dispatcher:
		return nil, api.Errorf(api.Error_invalid, "a token's role is viewer, dispatcher, operator or admin; or agent or server for a join token")
	case len(request.Seed) != 0 && len(request.Seed) != pki.SeedBytes:
		return nil, api.Errorf(api.Error_invalid, "a seed is %d random bytes, not %d", pki.SeedBytes, len(request.Seed))
	case request.Role.IsNode():
		token.Name = cmp.Or(token.Name, "join-"+hex.EncodeToString(hash[:4]))
		ttl = cmp.Or(ttl, limits.JoinTokenTTL)
		if request.Uses > 0 {
			token.Uses = &request.Uses
		}
	case request.Uses > 0:
		return nil, api.Errorf(api.Error_invalid, "only a join token has a number of uses")
	}
	keys, err := fingerprints(request)
	if token.SshKeys = keys; ttl > 0 {
		token.WallExpires = now.Add(ttl).UnixNano()
	}
	return token, cmp.Or(err, limits.CheckName("the token's name", token.Name), limits.CheckDuration("the token's TTL", ttl, 0, limits.Duration))
}

func describeToken(token *statepb.Token) *api.Token {
	described := &api.Token{Name: token.Name, Role: token.Role, Uses: token.Uses, SshKeys: token.SshKeys, Created: timestamppb.New(time.Unix(0, token.WallCreated))}
	if token.WallExpires != 0 {
		described.Expires = timestamppb.New(time.Unix(0, token.WallExpires))
	}
	return described
}

func accessCommand(command *statepb.AccessCommand) *statepb.Command {
	return &statepb.Command{Op: &statepb.Command_Access{Access: command}}
}
