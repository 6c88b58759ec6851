package e2e

import (
	"crypto/ed25519"
	"io"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	ncCommit  = "<commit/>"
	ncDiscard = "<discard-changes/>"
	ncClose   = "<close-session/>"
)

func TestNetconf(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, devcluster.Options{Servers: 3})
	pair := func(t *testing.T, store string) (a, b *netconfSession) {
		followers := c.Followers()
		return netconfAdmin(t, c, followers[0], store), netconfAdmin(t, c, followers[1], store)
	}

	t.Run("bad requests change nothing and keep the session", func(t *testing.T) {
		s, _ := pair(t, "bad")
		s.send(`<rpc message-id="a&amp;b" xmlns:x="urn:x" x:user="é"><get-config><source><running/></source></get-config></rpc>`)
		s.expect(`message-id="a&amp;b"`, `x:user="&#xe9;"`, "<data></data>")
		s.send("<rpc " + netconfBase + "><get/></rpc>")
		s.expect("missing-attribute", "<bad-attribute>message-id", "<bad-element>rpc")
		s.send(`<!DOCTYPE rpc [<!ENTITY a "b">]><rpc message-id="1"><get/></rpc>`)
		s.expect("operation-failed", "DTD")
		for _, bad := range [][2]string{
			{"<get>", "operation-failed"},
			{strings.Repeat("<a>", 1000), "too-big"},
			{"<reboot/>", "operation-not-supported"},
			{"<get-config/>", "missing-element"},
			{"<get><depth/></get>", "unknown-element"},
			{`<get><filter xmlns="urn:x"/></get>`, "unknown-namespace"},
			{`<get><filter type="xpath" select="/"/></get>`, "bad-attribute"},
			{ncGet("startup"), "unknown-element"},
			{ncEdit("running", `<a nc:operation="delete"/>`), "data-missing"},
			{ncEdit("running", `<a nc:operation="drop"/>`), "bad-attribute"},
			{ncEdit("running", "<a>1</a>", "<error-option>continue-on-error</error-option>"), "operation-not-supported"},
			{"<delete-config><target><running/></target></delete-config>", "invalid-value"},
			{"<copy-config><target><running/></target><source><running/></source></copy-config>", "invalid-value"},
			{"<lock><target><candidate/></target><timeout>5</timeout></lock>", "operation-not-supported"},
			{"<commit><confirm-timeout>5</confirm-timeout></commit>", "missing-element"},
			{"<cancel-commit/>", "operation-failed"},
			{ncUnlock("running"), "operation-failed"},
			{ncKill(s.id), "invalid-value"},
			{ncKill("99999"), "invalid-value"},
			{"<get-schema><identifier>none</identifier></get-schema>", "invalid-value"},
			{"<create-subscription><stopTime>2020-01-01T00:00:00Z</stopTime></create-subscription>", "missing-element"},
			{"<create-subscription><startTime>2020-01-01T00:00:00Z</startTime></create-subscription>", "operation-failed"},
		} {
			s.refused(bad[0], bad[1])
		}
		c.Run("config", "get", "bad").Expect(1, "no store")
		s.ok(ncEdit("running", `<a nc:operation="remove"/>`), ncClose)
		s.awaitEnd()
	})

	t.Run("bad hellos and framing end the session", func(t *testing.T) {
		const hello = "<hello " + netconfBase + "><capabilities><capability>urn:ietf:params:netconf:base:1.1</capability></capabilities></hello>"
		for _, bad := range [][2]string{
			{strings.Replace(hello, "1.1", "2.0", 1) + netconfEnd, ""},
			{strings.Replace(hello, "</hello>", "<session-id>1</session-id></hello>", 1) + netconfEnd, ""},
			{hello + netconfEnd + "\n#x\n", ""},
			{hello + netconfEnd + "\n#5\n<rpc>\n##\n\n#0\n", "malformed-message"},
			{hello + netconfEnd + "\n#4294967295\n", "too-big"},
		} {
			s := openNetconf(t, c, c.Servers[0], "admin", ssh.Password(c.Context.Token))
			_, err := io.WriteString(s.out, bad[0])
			ct.Check(t, err)
			rest, err := s.next()
			ct.Check(t, ct.Want(err != nil && strings.Contains(rest, bad[1]), "after %q: %v and %q", bad[0], err, rest))
		}
	})

	t.Run("edits and copies", func(t *testing.T) {
		a, b := pair(t, "edits")
		a.ok(ncEdit("running", "<web><replicas>2</replicas><motto>é&lt;</motto></web>"))
		c.Run("config", "get", "edits", "/web/motto").Expect(0, "é<")
		c.Run("config", "set", "edits", "/web/replicas", "3").Expect(0)
		b.call(ncGet("running"), "<replicas>3</replicas>", "&#xe9;&lt;")
		a.refused(ncEdit("running", `<new>1</new><web nc:operation="create"/>`), "data-exists", "<error-path")
		a.ok(ncEdit("running", "<new>1</new>", "<test-option>test-only</test-option>"))
		c.Run("config", "get", "edits", "/new").Expect(1)

		// An edit with no lock keeps the candidate to itself until it is committed or discarded.
		a.ok(ncEdit("candidate", "<new>2</new>"), ncEdit("candidate", `<new nc:operation="delete"/>`, "<test-option>test-only</test-option>"))
		b.call(ncGet("candidate"), "<new>2</new>")
		b.ok("<validate><source><candidate/></source></validate>")
		b.refused(ncLock("candidate"), "lock-denied")
		a.refused(ncLock("candidate"), "lock-denied")
		a.ok("<copy-config><target><running/></target><source><candidate/></source></copy-config>")
		c.Run("config", "get", "edits", "/new").Expect(0, "2")
		b.ok("<delete-config><target><candidate/></target></delete-config>")
		b.call(ncGet("candidate"), "<data></data>")
		b.ok(ncDiscard)
		a.ok("<copy-config><target><running/></target><source>" + ncConfig("<only>1</only>") + "</source></copy-config>")
		b.call(ncGet("candidate"), `store"><only>1</only></store>`)
	})

	t.Run("locks bind every interface", func(t *testing.T) {
		a, b := pair(t, "locks")
		a.ok(ncLock("candidate"), ncLock("running"), ncEdit("running", "<v>1</v>"), ncEdit("candidate", "<v>2</v>"))
		for _, s := range []*netconfSession{a, b} {
			s.refused(ncLock("running"), "lock-denied", "<session-id>"+a.id+"<")
		}
		for _, operation := range []string{ncEdit("running", "<v>3</v>"), ncEdit("candidate", "<v>3</v>"), ncCommit, ncDiscard, ncUnlock("candidate")} {
			b.refused(operation, "in-use")
		}
		b.call("<get/>", "<locked-by-session>"+a.id+"<", "<session-id>"+b.id+"<")
		c.Run("config", "set", "locks", "/v", "3", "--wait", "0s", "--priority", "9").Expect(1, "NETCONF session "+a.id)
		a.ok(ncUnlock("candidate"))
		b.call(ncGet("candidate"), "<v>1</v>")

		c.Run("config", "unlock", "locks", "--force").Expect(0)
		a.refused(ncEdit("running", "<v>4</v>"), "operation-failed", "lock-lost")
		a.ok(ncLock("candidate"), ncEdit("candidate", "<v>5</v>"))
		b.ok(ncKill(a.id), ncLock("candidate"))
		a.awaitEnd()
		b.call(ncGet("candidate"), "<v>1</v>")
		b.conn.Close()
		c.Run("config", "set", "locks", "/v", "6").Expect(0)

		editor := ct.Launch(t, []string{"MUSTER_CONTEXT=" + c.ContextFile(), "VISUAL=", "EDITOR=" + netconfEditor(t)}, "config", "edit", "locks")
		editor.AwaitOutput("editing")
		netconfAdmin(t, c, c.Servers[0], "locks").refused(ncLock("running"), "lock-denied", "<session-id>0<")
	})

	t.Run("confirmed commits", func(t *testing.T) {
		const confirmed = "<commit><confirmed/></commit>"
		a, b := pair(t, "confirm")
		a.ok(ncEdit("running", "<v>1</v>"), ncEdit("candidate", "<v>2</v>"), confirmed)
		b.refused(ncLock("running"), "lock-denied", "<session-id>"+a.id+"<")
		b.refused(ncCommit, "in-use")
		b.refused("<cancel-commit/>", "in-use")
		a.ok("<cancel-commit/>")
		b.call(ncGet("running"), "<v>1</v>")
		a.ok(ncEdit("candidate", "<v>3</v>"), confirmed, ncCommit, ncEdit("candidate", "<v>4</v>"), confirmed, ncClose)
		b.call(ncGet("running"), "<v>3</v>")

		b.ok(ncEdit("candidate", "<v>5</v>"), "<commit><confirmed/><persist>p</persist></commit>", ncClose)
		a, _ = pair(t, "confirm")
		a.refused("<commit><persist-id>q</persist-id></commit>", "invalid-value")
		a.ok("<commit><persist-id>p</persist-id></commit>", "<create-subscription/>")
		a.ok(ncEdit("candidate", "<v>6</v>"), "<commit><confirmed/><confirm-timeout>1</confirm-timeout></commit>")
		a.expect("netconf-config-change", "<username>admin</username><session-id>"+a.id+"<", "/ms:store/ms:v", "replace")
		a.expect("netconf-config-change", "<server/>")
		a.call(ncGet("running"), "<v>5</v>")
	})

	t.Run("logins", func(t *testing.T) {
		_, private, err := ed25519.GenerateKey(nil)
		ct.Check(t, err)
		key, err := ssh.NewSignerFromKey(private)
		ct.Check(t, err)
		line := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey())))
		c.Run("token", "create", "ops", "--role", "operator", "--ssh-key", ct.WriteFile(t, "k.pub", `from="192.0.2.1" `+line)).Expect(2, "no options")
		c.Run("token", "create", "ops", "--role", "operator", "--ssh-key", ct.WriteFile(t, "k.pub", "\ufeff\r\n "+line+" ops@desk\r\n")).Expect(0)
		viewer := c.Run("token", "create", "eye", "--role", "viewer").Expect(0).Stdout
		join := c.Run("token", "create", "node", "--join", "server").Expect(0).Stdout
		for user, auth := range map[string]ssh.AuthMethod{
			"admin": ssh.Password(viewer), "eye": ssh.PublicKeys(key), "ops": ssh.Password(""), "node": ssh.Password(join), "eye+a/b": ssh.Password(viewer),
		} {
			_, err := dialNetconf(t, c, c.Servers[1], user, auth)
			ct.Check(t, ct.Want(err != nil, "%s logged in", user))
		}

		eye := openNetconf(t, c, c.Servers[1], "eye+logins", ssh.Password(viewer)).greet()
		eye.ok("<create-subscription><filter><netconf-session-end/></filter></create-subscription>")
		ops := openNetconf(t, c, c.Servers[2], "ops+logins", ssh.PublicKeys(key)).greet()
		for _, operation := range []string{ncLock("running"), ncEdit("running", "<v>1</v>"), ncCommit, ncKill(ops.id)} {
			eye.refused(operation, "access-denied")
		}
		ops.refused(ncKill(eye.id), "access-denied")
		ops.ok(ncLock("running"), ncEdit("running", "<v>1</v>"))
		c.Run("token", "revoke", "ops").Expect(0)
		ops.awaitEnd()
		eye.expect("netconf-session-end", "<username>ops</username><session-id>"+ops.id+"<")
		c.Run("config", "set", "logins", "/v", "2", "--wait", "0s").Expect(0)
	})

	t.Run("a lock outlives the leader but not its own server", func(t *testing.T) {
		leader := c.Leader()
		survivor, _ := pair(t, "kept")
		doomed := netconfAdmin(t, c, leader, "lost")
		survivor.ok(ncLock("candidate"), ncEdit("candidate", "<v>1</v>"))
		doomed.ok(ncEdit("running", "<v>1</v>"), ncLock("candidate"), ncEdit("candidate", "<v>2</v>"), "<commit><confirmed/></commit>")
		leader.Kill()
		c.Run("config", "set", "lost", "/w", "1").Expect(0)
		c.Run("config", "get", "lost", "/v").Expect(0, "1")
		survivor.ok(ncCommit, ncUnlock("candidate"))
		c.Run("config", "get", "kept", "/v").Expect(0, "1")
	})
}

// netconfEditor returns an editor that stays open for as long as the command that started it.
func netconfEditor(t *testing.T) string {
	return "sh " + ct.WriteFile(t, "editor", "echo editing; while echo; do sleep 0.1; done")
}
