// Package client is the Go library for Muster: sessions, locks, elections, hosts and runs.
//
// A Client is safe for concurrent use, and one is enough for a process: calls that are made at the
// same time share a frame and a log entry. It follows the leader by itself, and a write that it
// sends again is still applied once.
package client

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/internal/batchconn"
	"github.com/muster-fleet/muster/internal/pki"
)

const defaultPatience = 15 * time.Second

// Client is a connection to a cluster.
type Client struct {
	conn *batchconn.Conn
}

// Option says which cluster to open, or how.
type Option func(*settings) error

type settings struct {
	context  *Context
	patience time.Duration
}

// FromEnvironment uses the context file that MUSTER_CONTEXT names, or else the user's own.
// It is the default.
func FromEnvironment() Option {
	return func(s *settings) error {
		path, err := ContextPath()
		if err != nil {
			return err
		}
		return FromFile(path)(s)
	}
}

// FromFile uses a context file, such as the admin.json that the first server writes.
func FromFile(path string) Option {
	return func(s *settings) error {
		loaded, err := ReadContext(path)
		s.context = &loaded
		return err
	}
}

// FromContext uses a context that the program has made itself.
func FromContext(c Context) Option {
	return func(s *settings) error {
		s.context = &c
		return c.check()
	}
}

// Patience sets how long a call waits for a cluster that has no leader, or is too busy, before it
// fails. The default is 15 seconds.
func Patience(d time.Duration) Option {
	return func(s *settings) error {
		s.patience = d
		return nil
	}
}

// Open connects to a cluster. It fails at once if the token is refused or no server can be reached.
// ctx bounds only the opening.
func Open(ctx context.Context, options ...Option) (*Client, error) {
	s := settings{patience: defaultPatience}
	for _, option := range options {
		if err := option(&s); err != nil {
			return nil, err
		}
	}
	if s.context == nil {
		if err := FromEnvironment()(&s); err != nil {
			return nil, err
		}
	}
	config, err := pki.DialWithCA(s.context.CA)
	if err != nil {
		return nil, err
	}
	conn, err := batchconn.Open(ctx, batchconn.Config{
		Servers: s.context.Servers, Fixed: s.context.Fixed, TLS: config, Token: s.context.Token, Patience: s.patience,
	})
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn}, nil
}

// Close ends every call and session of the client. The cluster frees their locks when the leases
// run out; close the sessions first to free them now.
func (c *Client) Close() error {
	c.conn.Close()
	return nil
}

// Conn returns the connection, for the generated clients of package api. Their calls are batched
// and retried like any other.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// Servers returns the addresses that the cluster last announced.
func (c *Client) Servers() []string { return c.conn.Servers() }

// Stale returns a context whose reads may be answered by any server from its own copy. They work
// without a leader, and may miss recent writes.
func Stale(ctx context.Context) context.Context { return batchconn.Stale(ctx) }
