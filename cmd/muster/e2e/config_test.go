package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/limits"
)

// expectTree compares the whole of a store with compact JSON.
func expectTree(t *testing.T, store *client.Config, want string) {
	t.Helper()
	var got json.RawMessage
	if _, err := store.Get(ct.Context(t), "", &got); err != nil || string(got) != want {
		t.Fatalf("the store holds %.500s (%v), want %.500s", got, err, want)
	}
}

func lockStore(t *testing.T, store *client.Config, options client.EditOptions) *client.ConfigLock {
	t.Helper()
	options.TTL = limits.MaxSessionTTL
	l, err := store.Lock(ct.Context(t), options)
	ct.Check(t, err)
	return l
}

func awaitStoreWaiters(t *testing.T, store *client.Config, n int) {
	t.Helper()
	ct.Eventually(t, func() error {
		described, err := store.Describe(ct.Context(t))
		return ct.Want(err == nil && len(described.Waiters) == n, "want %d waiters: %v, %v", n, described, err)
	})
}

func TestConfigCommands(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 1})
	config := func(args ...string) ct.Result { return c.Run(append([]string{"config"}, args...)...) }
	editWith := func(t *testing.T, script string, args ...string) *ct.Process {
		editor := "EDITOR=sh " + ct.WriteFile(t, "editor", script)
		return ct.Launch(t, []string{"MUSTER_CONTEXT=" + c.ContextFile(), "TMPDIR=" + t.TempDir(), editor}, append([]string{"config", "edit"}, args...)...)
	}

	t.Run("set, get, history and rollback", func(t *testing.T) {
		config("get", "set").Expect(1, "there is no store set")
		for _, args := range [][]string{
			{"/a/number", "1.10"}, {"/a/text", "--string", "1.10"}, {"a/word", "no"}, {"/a/negative", "-5", "-m", "below zero"},
			{"/a~1b/x.y", `{"big": 18446744073709551616, "none": null}`}, {"/empty", ""},
		} {
			config(append([]string{"set", "set"}, args...)...).Expect(0, "Committed revision")
		}
		expectTree(t, c.Client.Config("set"),
			`{"a":{"negative":-5,"number":1.10,"text":"1.10","word":"no"},"a/b":{"x.y":{"big":18446744073709551616,"none":null}},"empty":""}`)
		if out := config("get", "set", "/a/word").Expect(0).Stdout; out != "no\n" {
			t.Errorf("a string prints as %q", out)
		}
		config("set", "set", "/a/word", "no").Expect(0, "No change; still revision 6")
		config("set", "set", "/a/word/x", "1").Expect(1, "its parent is a string")
		config("set", "set", "/a", `{"k":1,"k":2}`).Expect(2, `column 8: duplicate key "k"`)
		config("set", "set", "/a[0]", "1").Expect(2, "by position")
		config("set", "set", "/a", "1", "--if-revision", "5").Expect(1, "is at revision 6, not 5")
		config("set", "set", "/a").Expect(2, "accepts 3 arg")
		config("set", "--help").Expect(0, "VALUE is JSON")
		config("delete", "set", "/nothing").Expect(1, "does not exist")
		config("delete", "set", "/a", "--if-revision", "6").Expect(0)
		config("get", "set", "/a/number", "--revision", "1", "-o", "json").Expect(0, "1.10")
		config("diff", "set", "1", "2").Expect(0, `+ /a/text: "1.10"`)
		config("rollback", "set", "1").Expect(0, `+ /a: {"number":1.10}`, "Committed revision 8")
		type revision struct {
			Revision       int
			Author, Reason string
		}
		if history := ct.Decode[[]revision](config("history", "set", "-o", "json")); len(history) != 8 || history[4] != (revision{4, "admin", "below zero"}) {
			t.Errorf("the history is %v", history)
		}
		config("watch", "set", "/a", "--after", "5", "--count", "2").Expect(0, "revision 7", "- /a: {", "rollback to revision 1")
		config("list").Expect(0, "set")
	})

	t.Run("apply keeps values as they are, and refuses bad files whole", func(t *testing.T) {
		const tree = `{"":[],"a.b/c":{},"big":123456789012345678901234567890,"mode":"0644","no":"no","none":null,"v":1.10,"é":"🚀\u001b"}`
		file := ct.WriteFile(t, "a.yaml", "\ufeff\"\": []\r\na.b/c: {}\r\nbig: 123456789012345678901234567890\r\nmode: 0644\r\nno: no \r\n\r\nnone:\r\nv: 1.10\r\né: \"🚀\\e\"\r\n")
		config("apply", "apply", "-f", file, "--dry-run").Expect(0, "+ /v: 1.10")
		config("get", "apply").Expect(1)
		config("apply", "apply", "-f", file, "--if-revision", "0").Expect(0, "+ /a.b~1c: {}", "Committed revision 1")
		for _, format := range []string{"table", "json"} {
			config("apply", "apply", "-f", ct.WriteFile(t, "again", config("get", "apply", "-o", format).Stdout)).Expect(0, "No change")
		}
		bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
		for i := range 9 {
			bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
		}
		for text, want := range map[string]string{
			"a: 1\nb: 2\na: 3\n": "bad:3:1: duplicate key", "# nothing\n": "is empty", "words": "not text", bomb: "aliases expand",
			strings.Repeat("[", 300) + strings.Repeat("]", 300): "levels deep",
		} {
			config("apply", "apply", "-f", ct.WriteFile(t, "bad", text)).Expect(2, want)
		}
		expectTree(t, c.Client.Config("apply"), tree)
		config("apply", "apply", "/a.b~1c", "--merge", "-f", ct.WriteFile(t, "more", "x: 1"), "-o", "json").Expect(0, `"revision": 2`, `"path": "/a.b~1c/x"`)
	})

	t.Run("a file larger than a request is one commit", func(t *testing.T) {
		values := map[string]string{}
		for i := range 2000 {
			values[fmt.Sprint("k", i)] = strings.Repeat("v", limits.RequestBytes/1900)
		}
		document, _ := json.Marshal(values)
		config("set", "large", "/old", "1").Expect(0)
		config("apply", "large", "-f", ct.WriteFile(t, "large.json", string(document))).Expect(0, "- /old: 1", "Committed revision 2")
		expectTree(t, c.Client.Config("large"), string(document))
		changed := ct.WriteFile(t, "changed.json", string(bytes.Replace(document, []byte(`{`), []byte(`{"new":1,`), 1)))
		if out := config("apply", "large", "-f", changed, "--dry-run").Expect(0).Stdout; out != "+ /new: 1\n" {
			t.Errorf("the dry run shows %.200q", out)
		}
	})

	t.Run("writes queue behind a lock, and an emergency passes", func(t *testing.T) {
		store := c.Client.Config("queue")
		config("set", "queue", "/a", "0").Expect(0)
		holder := lockStore(t, store, client.EditOptions{Edits: []client.Edit{client.Replace("/a", 1)}})
		config("get", "queue", "/a", "--candidate").Expect(0, "1")
		config("diff", "queue").Expect(0, "~ /a: 0 -> 1")
		config("set", "queue", "/b", "1", "--wait", "0").Expect(1, "is held by admin")
		config("set", "queue", "/b", "1", "--wait", "10ms").Expect(1, "ran out")
		fine, clash, stopped := c.Launch("config", "set", "queue", "/b", "2"), c.Launch("config", "set", "queue", "/a", "2"), c.Launch("config", "set", "queue", "/c", "2")
		awaitStoreWaiters(t, store, 3)
		stopped.AwaitOutput("Waiting: the store is locked by admin")
		ct.Check(t, stopped.Process.Signal(syscall.SIGINT))
		stopped.Wait().Expect(1, "gave up waiting")
		_, err := holder.Commit(ct.Context(t), client.CommitOptions{})
		ct.Check(t, err)
		ct.Check(t, holder.Edit(ct.Context(t), client.Replace("/left", true)))
		config("set", "queue", "/urgent", "true", "--priority", "1").Expect(0)
		fine.Wait().Expect(0, "Committed")
		clash.Wait().Expect(1, "conflicts with it at /a")
		expectTree(t, store, `{"a":1,"b":2,"urgent":true}`)
	})

	t.Run("edit holds the lock, and keeps what it cannot commit", func(t *testing.T) {
		store := c.Client.Config("edit")
		editWith(t, `echo 'a: {b: 1}' > "$1"`, "edit").Wait().Expect(0, `+ /a: {"b":1}`)
		editWith(t, `grep -qx 'b: 1' "$1" && echo 'c: 2' >> "$1"`, "edit", "/a").Wait().Expect(0, "+ /a/c: 2")
		editWith(t, `true`, "edit").Wait().Expect(0, "No change")
		editWith(t, `echo 'x: 1' > "$1"; exit 1`, "edit").Wait().Expect(1, "nothing was committed")
		editWith(t, `echo 'a: 2' >> "$1"`, "edit").Wait().Expect(2, "duplicate key", "Your edit is kept in")
		script := fmt.Sprintf(`echo 'mine: 1' >> "$1"; ! %[1]s config set edit /x 1 --wait 0 && %[1]s config unlock edit --force`, ct.Binary())
		lost := editWith(t, script, "edit").Wait().Expect(1, "released by force")
		if kept, err := os.ReadFile(regexp.MustCompile(`kept in (\S+)`).FindStringSubmatch(lost.Stderr)[1]); err != nil || !bytes.Contains(kept, []byte("mine")) {
			t.Errorf("the kept file holds %q, %v", kept, err)
		}
		config("set", "edit", "/a/b", "3", "--wait", "0", "--confirm-within", "1h").Expect(0, "muster config confirm edit")
		editWith(t, `exit 1`, "edit").Wait().Expect(1, "unconfirmed commit")
		config("confirm", "edit").Expect(0, "Confirmed revision 3")
		expectTree(t, store, `{"a":{"b":3,"c":2}}`)
	})

	t.Run("drop", func(*testing.T) {
		config("set", "drop", "/a", "1").Expect(0)
		config("drop", "drop").Expect(2, "--yes")
		config("drop", "drop", "--yes").Expect(0)
		config("history", "drop").Expect(1, "there is no store")
		config("set", "drop", "/a", "1").Expect(0, "Committed revision 2")
	})
}

func TestConfigOverHTTP(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	follower := c.Followers()[0]
	viewer := "Authorization: Bearer " + ct.Decode[struct{ Token string }](c.Run("token", "create", "v", "--role", "viewer", "-o", "json")).Token
	const big = "123456789012345678901234567890"
	for _, step := range []struct {
		request, body, header string
		status                int
		want                  string
	}{
		{"GET config/s", "", "", 404, "there is no store"},
		{"PUT config/s/web?reason=start&if_revision=0", `{"big": ` + big + `}`, "", 200, `"revision":1`},
		{"PATCH config/s", "web:\n  v: 1.10\n", "Content-Type: application/yaml", 200, `"revision":2`},
		{"POST config/s/a%2Fb/users[name=a%2Fda]", `{}`, "", 200, `"revision":3`},
		{"GET config/s/", "", viewer, 200, `{"a/b":{"users":[{"name":"a/da"}]},"web":{"big":` + big + `,"v":1.10}}` + "\n"},
		{"GET config/s/web/v?revision=1", "", "", 404, `"paths":["/web/v"]`},
		{"POST config/s/web", `1`, "", 409, `"code":"exists"`},
		{"PUT config/s/web?if_revision=1", `1`, "", 409, `"code":"wrong_revision"`},
		{"PUT config/s/web?ifrevision=1", `1`, "", 400, "unknown parameter"},
		{"PUT config/s/web?if_revision=", `1`, "", 400, "if_revision"},
		{"PUT config/s/web", "{\"a\": 1,\n\"a\": 2}", "", 400, "line 2, column 1: duplicate key"},
		{"PUT config/s/web", ``, "", 400, "not valid JSON"},
		{"PUT config/s/web", `1`, viewer, 403, "denied"},
		{"PUT config/s/web/v?dry_run=true", `2`, "", 200, `"changes":[{"path":"/web/v","before":1.10,"after":2}]`},
		{"DELETE config/s/a~1b?confirm_within=1h", "", "", 200, `"confirm_within":"3600s"`},
		{"POST stores/s/confirm", "", "", 200, `"revision":4`},
		{"POST stores/s/write", `{"edits": [{"op": "delete", "path": "/web"}, {"path": "/n", "value": null}]}`, "", 200, `"revision":5`},
		{"GET stores/s/history?limit=9", "", "", 200, `"author":"admin","reason":"start"}]`},

		{"GET capabilities", "", "", 200, `["lock-timeout","lock-preemptive","unlock-after-committing","lock-with-config"]`},
		{"POST stores/s/locks", `{"priority": 5, "capabilities": ["lock-timeout"]}`, "", 400, "lock-preemptive was not agreed"},
		{"POST stores/s/locks", `{"capabilities": ["lock-with-config"], "edits": [{"path": "/n", "value": ` + big + `}]}`, "", 200, `"id":1,"state":"held","token":1`},
		{"PUT config/s/m?token=1", `[]`, "", 200, `"state":"held"`},
		{"PUT config/s/m?token=2", `[]`, "", 409, `"code":"not_held"`},
		{"PUT config/s/m?wait=0s", `[]`, "", 409, "at priority 0"},
		{"PUT config/s/m?wait=10ms", `[]`, "Idempotency-Key: waits", 409, "ran out"},
		{"GET config/s?candidate=true", "", "", 200, `{"m":[],"n":` + big + `}`},
		{"POST stores/s/validate", `{"token": 1}`, "", 200, `{"path":"/m","after":[]}`},
		{"POST stores/s/commit", `{"token": 1}`, "", 200, `"revision":6,"changed":true,"unlocked":true`},
		{"DELETE stores/s/locks/1", "", "", 200, `"state":"ended"`},
		{"GET stores/s/diff?from=5", "", "", 200, `"before":null,"after":` + big},
	} {
		method, route, _ := strings.Cut(step.request, " ")
		var headers []string
		if step.header != "" {
			headers = append(headers, step.header)
		}
		if status, body := c.HTTP(follower, method, "/v1/"+route, step.body, headers...); status != step.status || !strings.Contains(body, step.want) {
			t.Fatalf("%s: got %d %s, want %d and %s", step.request, status, body, step.status, step.want)
		}
	}

	// A write that has to queue answers when it has been committed.
	store := c.Client.Config("s")
	holder, answered := lockStore(t, store, client.EditOptions{}), make(chan string)
	go func() {
		defer close(answered)
		_, body := c.HTTP(follower, "PUT", "/v1/config/s/n", "2")
		answered <- body
	}()
	awaitStoreWaiters(t, store, 1)
	ct.Check(t, holder.Unlock(ct.Context(t)))
	if body := <-answered; !strings.Contains(body, `"revision":7`) {
		t.Errorf("the queued write got %s", body)
	}
}
