package client

import (
	"context"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/pki"
)

// Status returns the leader, and the health of every server.
func (c *Client) Status(ctx context.Context) (*api.Status, error) {
	return api.NewClusterClient(c.conn).GetStatus(ctx, &api.GetStatusRequest{})
}

// Transfer hands leadership to the named server, or to the best other one if that is empty.
// It returns the status afterwards.
func (c *Client) Transfer(ctx context.Context, to string) (*api.Status, error) {
	before, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := api.NewClusterClient(c.conn).Transfer(ctx, &api.TransferRequest{To: to, Term: before.Term}); err != nil {
		return nil, err
	}
	after, err := c.Status(ctx)
	if err == nil && to != "" && after.Leader != to {
		err = api.Errorf(api.Error_conflict, "%s won the election instead of %s; try again", after.Leader, to)
	}
	return after, err
}

// Digest hashes the state of the server that answers. To choose it, open a client whose Context
// is Fixed to that one.
func (c *Client) Digest(ctx context.Context) (*api.Digest, error) {
	return api.NewClusterClient(c.conn).GetDigest(Stale(ctx), &api.GetDigestRequest{})
}

// CreateToken issues a bearer token or a join token. This is the only time that its secret is shown.
func (c *Client) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.Token, error) {
	request = request.CloneVT()
	request.Seed = pki.Random()
	return api.NewAccessClient(c.conn).CreateToken(ctx, request)
}

// Tokens lists the tokens, without their secrets.
func (c *Client) Tokens(ctx context.Context) ([]*api.Token, error) {
	response, err := api.NewAccessClient(c.conn).ListTokens(ctx, &api.ListTokensRequest{})
	return response.GetTokens(), err
}

// RevokeToken deletes a token, and ends the streams that it opened.
func (c *Client) RevokeToken(ctx context.Context, name string) (*api.Token, error) {
	return api.NewAccessClient(c.conn).RevokeToken(ctx, &api.RevokeTokenRequest{Name: name})
}
