package e2e

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	netconfEnd  = "]]>]]>"
	netconfBase = `xmlns="urn:ietf:params:xml:ns:netconf:base:1.0"`
)

// netconfSession speaks base:1.0 by hand, so that it can send anything.
type netconfSession struct {
	t         *testing.T
	id, hello string
	conn      *ssh.Client
	in        *bufio.Reader
	out       io.Writer
}

// dialNetconf trusts only the host key that `muster status` gives.
func dialNetconf(t *testing.T, c *ct.Cluster, server *devcluster.Node, user string, auth ssh.AuthMethod) (*ssh.Client, error) {
	status, err := c.Client.Status(ct.Context(t))
	ct.Check(t, err)
	hostKey, _, _, _, err := ssh.ParseAuthorizedKey([]byte(status.NetconfHostKey))
	ct.Check(t, err)
	return ssh.Dial("tcp", server.Netconf, &ssh.ClientConfig{User: user, Auth: []ssh.AuthMethod{auth}, HostKeyCallback: ssh.FixedHostKey(hostKey)})
}

// openNetconf returns once it has the server's hello.
func openNetconf(t *testing.T, c *ct.Cluster, server *devcluster.Node, user string, auth ssh.AuthMethod) *netconfSession {
	t.Helper()
	conn, err := dialNetconf(t, c, server, user, auth)
	ct.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	channel, requests, err := conn.OpenChannel("session", nil)
	ct.Check(t, err)
	go ssh.DiscardRequests(requests)
	_, err = channel.SendRequest("subsystem", true, ssh.Marshal(struct{ Name string }{"netconf"}))
	ct.Check(t, err)
	s := &netconfSession{t: t, conn: conn, in: bufio.NewReader(channel), out: channel}
	s.hello = s.expect("<session-id>")
	s.id = regexp.MustCompile(`<session-id>(\d+)`).FindStringSubmatch(s.hello)[1]
	return s
}

func netconfAdmin(t *testing.T, c *ct.Cluster, server *devcluster.Node, store string) *netconfSession {
	t.Helper()
	return openNetconf(t, c, server, "admin+"+store, ssh.Password(c.Context.Token)).greet()
}

func (s *netconfSession) greet() *netconfSession {
	s.send("<hello " + netconfBase + "><capabilities><capability>urn:ietf:params:netconf:base:1.0</capability></capabilities></hello>")
	return s
}

func (s *netconfSession) send(message string) {
	s.t.Helper()
	_, err := io.WriteString(s.out, message+netconfEnd)
	ct.Check(s.t, err)
}

func (s *netconfSession) next() (message string, err error) {
	defer time.AfterFunc(ct.Timeout, func() { s.conn.Close() }).Stop()
	for err == nil && !strings.HasSuffix(message, netconfEnd) {
		var piece string
		piece, err = s.in.ReadString('>')
		message += piece
	}
	return message, err
}

// expect reads the next message, which must have each of texts.
func (s *netconfSession) expect(texts ...string) string {
	s.t.Helper()
	message, err := s.next()
	for _, text := range texts {
		if err != nil || !strings.Contains(message, text) {
			s.t.Fatalf("want %q; got %v and:\n%s", text, err, message)
		}
	}
	return message
}

func (s *netconfSession) call(operation string, texts ...string) {
	s.t.Helper()
	s.send(fmt.Sprintf(`<rpc message-id="7" %s>%s</rpc>`, netconfBase, operation))
	s.expect(append(texts, `message-id="7"`)...)
}

func (s *netconfSession) ok(operations ...string) {
	s.t.Helper()
	for _, operation := range operations {
		s.call(operation, "<ok/>")
	}
}

func (s *netconfSession) refused(operation, tag string, texts ...string) {
	s.t.Helper()
	s.call(operation, append(texts, "<error-tag>"+tag+"</error-tag>")...)
}

// awaitEnd fails unless the server ends the session, with no other word.
func (s *netconfSession) awaitEnd() {
	s.t.Helper()
	began := time.Now()
	if message, err := s.next(); err == nil || time.Since(began) >= ct.Timeout {
		s.t.Fatalf("the session goes on: %s", message)
	}
}

func ncLock(target string) string   { return "<lock><target><" + target + "/></target></lock>" }
func ncUnlock(target string) string { return "<unlock><target><" + target + "/></target></unlock>" }
func ncGet(source string) string {
	return "<get-config><source><" + source + "/></source></get-config>"
}
func ncKill(id string) string {
	return "<kill-session><session-id>" + id + "</session-id></kill-session>"
}

func ncConfig(content string) string {
	return `<config><store xmlns="urn:muster:yang:store" xmlns:nc="urn:ietf:params:xml:ns:netconf:base:1.0">` + content + "</store></config>"
}

func ncEdit(target, content string, options ...string) string {
	return "<edit-config><target><" + target + "/></target>" + strings.Join(options, "") + ncConfig(content) + "</edit-config>"
}
