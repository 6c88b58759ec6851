package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
)

func TestHTTPOnAnyServer(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	follower := c.Followers()[0]
	type reply struct {
		ID, Token uint64
		State     string
		Holders   []struct{ Token uint64 }
	}
	do := func(method, path, body string, headers ...string) (r reply) {
		t.Helper()
		code, answer := c.HTTP(follower, method, path, body, headers...)
		if err := json.Unmarshal([]byte(answer), &r); code != 200 || err != nil {
			t.Fatalf("%s %s: %d %s %v", method, path, code, answer, err)
		}
		return r
	}
	key := func(name string) string { return "Idempotency-Key: " + name }

	session := fmt.Sprintf("/v1/sessions/%d", do("POST", "/v1/sessions", "\ufeff{\"ttl\": \"60s\"}\r\n", key("open")).ID)
	first := do("POST", session+"/claims", `{"name": "db/backup"}`, key("first"))
	second := do("POST", session+"/claims", `{"name": "db/backup"}`, key("second"))
	if first.State != "held" || second.State != "waiting" {
		t.Fatalf("got %+v and %+v", first, second)
	}

	// The same key gets the same grant from a new leader, and cannot be used for anything else.
	leader := c.Leader()
	if leader == follower {
		follower = c.Followers()[0]
	}
	leader.Kill()
	if again := do("POST", session+"/claims", `{"name": "db/backup"}`, key("first")); again.ID != first.ID || again.Token != first.Token {
		t.Errorf("the retry got %+v, and the first attempt %+v", again, first)
	}
	do("POST", session+"/renew", "")
	do("DELETE", fmt.Sprintf("%s/claims/%d", session, first.ID), "", key("release"))
	granted := do("GET", fmt.Sprintf("%s/claims/%d", session, second.ID), "")
	if shown := do("GET", "/v1/locks/db/backup", ""); granted.Token != first.Token+1 || shown.Holders[0].Token != granted.Token {
		t.Errorf("granted %+v, shown %+v", granted, shown)
	}
	do("GET", "/v1/locks", "", "Muster-Stale: true")
	if _, body := c.HTTP(follower, "GET", "/v1/locks", ""); !strings.Contains(body, `"locks":[{"name":"db/backup"`) {
		t.Errorf("the list of locks is %s", body)
	}

	for _, bad := range []struct {
		method, path, body, header string
		status                     int
		text                       string
	}{
		{"POST", session + "/claims", `{"name": "other"}`, key("first"), 400, "different request"},
		{"POST", session + "/claims", `{"name": "db/backup", "wait": "0s"}`, key("try"), 409, `"code":"held"`},
		{"POST", "/v1/sessions", `{"ttl": `, "", 400, `"code":"invalid"`},
		{"POST", "/v1/sessions", `{"tll": "5s"}`, "", 400, `tll`},
		{"POST", "/v1/sessions", strings.Repeat(" ", limits.RequestBytes+1), "", 413, "limit"},
		{"POST", "/v1/sessions/abc/renew", "", "", 400, "session"},
		{"POST", "/v1/sessions/999/renew", "", "", 409, "session_expired"},
		{"GET", "/v1/nothing", "", "", 404, "no GET /v1/nothing"},
		{"GET", "/v1/status", "", "Authorization:", 401, "needs a token"},
		{"GET", "/v1/status", "", "Authorization: Bearer muster_00", 401, "does not know that token"},
		{"GET", "/v1/status", "", "Authorization: Basic eDp5", 401, "Bearer"},
		{"GET", "/v1/events", "", "Authorization: Bearer muster_00", 401, "does not know that token"},
	} {
		if code, body := c.HTTP(follower, bad.method, bad.path, bad.body, cmp.Or(bad.header, "Accept: */*")); code != bad.status || !strings.Contains(body, bad.text) {
			t.Errorf("%s %s %.40s: got %d %s, want %d with %s", bad.method, bad.path, bad.body, code, body, bad.status, bad.text)
		}
	}
}

func TestPlainGRPCAndRoles(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	ctx, follower := ct.Context(t), c.Followers()[0]
	config, err := pki.DialWithCA(c.Context.CA)
	ct.Check(t, err)
	// As a program in any language would: the standard codec, and no stream.
	conn, err := grpc.NewClient(follower.Address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	ct.Check(t, err)
	defer conn.Close()
	as := func(token string) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	create := func(args ...string) string {
		return strings.TrimSpace(c.Run(append([]string{"token", "create"}, args...)...).Expect(0).Stdout)
	}
	viewer, operator, join := create("eyes", "--role", "viewer"), create("hands", "--role", "Operator"), create("--join", "server")

	locks := api.NewLocksClient(conn)
	open := func(token string) error {
		_, err := locks.OpenSession(metadata.AppendToOutgoingContext(as(token), "idempotency-key", "open"), &api.OpenSessionRequest{})
		return err
	}
	_, readErr := locks.ListLocks(as(viewer), &api.ListLocksRequest{})
	_, forceErr := locks.ForceRelease(as(operator), &api.LockRequest{Name: "a"})
	_, anonymousErr := locks.ListLocks(ctx, &api.ListLocksRequest{})
	_, peerErr := nodepb.NewMembershipClient(conn).Join(as(c.Context.Token), &nodepb.JoinRequest{Address: "127.0.0.1:1"})
	for name, call := range map[string]struct {
		err  error
		want codes.Code
	}{
		"a viewer reads":             {readErr, codes.OK},
		"a viewer writes":            {open(viewer), codes.PermissionDenied},
		"an operator writes":         {open(operator), codes.OK},
		"an operator forces":         {forceErr, codes.PermissionDenied},
		"a join token calls":         {open(join), codes.Unauthenticated},
		"nobody calls":               {anonymousErr, codes.Unauthenticated},
		"an admin poses as a server": {peerErr, codes.PermissionDenied},
	} {
		if status.Code(call.err) != call.want {
			t.Errorf("%s: got %v, want %v", name, call.err, call.want)
		}
	}

	t.Run("a malformed request is refused by name", func(t *testing.T) {
		raw, err := wire.Dial(follower.Address, config)
		ct.Check(t, err)
		defer raw.Close()
		err = raw.Invoke(as(viewer), api.Locks_GetLock_FullMethodName, &wire.Raw{0x0a, 0xff}, new(wire.Raw))
		expectError(t, api.AsError(err), client.ErrInvalid, "malformed")
	})

	t.Run("only a server's certificate may speak Raft", func(t *testing.T) {
		raft := config.Clone()
		raft.NextProtos = []string{"muster-raft/1"}
		conn, err := (&tls.Dialer{Config: raft}).DialContext(ctx, "tcp", follower.Address)
		ct.Check(t, err)
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if data, _ := io.ReadAll(conn); len(data) > 0 || ctx.Err() != nil {
			t.Errorf("the connection was kept open, and gave %q", data)
		}
	})

	t.Run("revoking a token ends its sessions", func(t *testing.T) {
		own := c.Via()
		own.Token = operator
		hands, err := client.Open(ctx, client.FromContext(own))
		ct.Check(t, err)
		defer hands.Close()
		session := longSession(t, hands)
		c.Run("token", "revoke", "hands").Expect(0)
		<-session.Done()
		expectError(t, session.Err(), client.ErrUnauthenticated, "revoked")
		c.Run("token", "revoke", "admin").Expect(1, "last admin token")
	})

	t.Run("a token expires", func(t *testing.T) {
		brief := create("brief", "--role", "viewer", "--ttl", "1ms")
		ct.Eventually(t, func() error {
			_, body := c.HTTP(follower, "GET", "/v1/status", "", "Authorization: Bearer "+brief)
			return ct.Want(strings.Contains(body, "has expired"), "got %s", body)
		})
	})

	t.Run("no secret is listed or logged", func(t *testing.T) {
		said := c.Run("token", "list", "-o", "json").Expect(0, "eyes").Stdout
		for _, server := range c.Servers {
			said += server.LogTail(10000)
		}
		for _, secret := range []string{viewer, operator, join, c.Context.Token} {
			if strings.Contains(said, secret[len(secret)-32:]) {
				t.Errorf("a token appears in:\n%s", said)
			}
		}
	})
}
