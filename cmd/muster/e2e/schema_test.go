package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	netModule = `module net { namespace "urn:net"; prefix n; import units { prefix u; } feature jumbo;
		list interface { key name; leaf name { type string; } leaf mtu { type u:size; } leaf jumbo { if-feature jumbo; type boolean; } }
		leaf uplink { type leafref { path /interface/name; } } }`
	unitsModule = `module units { namespace "urn:units"; prefix u; typedef size { type uint16 { range 68..9216; } } }`
)

func TestSchemas(t *testing.T) {
	c := ct.Start(t, devcluster.Options{Servers: 3})
	config := func(args ...string) ct.Result { return c.Run(append([]string{"config"}, args...)...) }
	file := ct.WriteFile(t, "net.yang", netModule)
	ct.Check(t, os.WriteFile(filepath.Join(filepath.Dir(file), "units@2020-01-01.yang"), []byte(unitsModule), 0o600))
	modelled := func(t *testing.T, name string) *client.Config {
		store := c.Client.Config(name)
		_, err := store.AddModules(ct.Context(t), &api.SchemaModule{Text: netModule}, &api.SchemaModule{Text: unitsModule})
		ct.Check(t, err)
		setValue(t, store, "/net:interface[name=a]/mtu", 1500)
		return store
	}

	t.Run("commands", func(t *testing.T) {
		config("schema", "add", "lab", ct.WriteFile(t, "net.yang", netModule)).Expect(2, "net.yang:1:", "imports units")
		config("schema", "add", "lab", file, ct.WriteFile(t, "b.yang", "module b { namespace b; prefix b; anyxml x; }")).Expect(2, "module b uses anyxml")
		config("schema", "list", "lab").Expect(1, "there is no store lab")

		config("set", "lab", "/net:interface", `[{"name": "a", "mtu": 1}]`).Expect(0)
		config("schema", "add", "lab", file).Expect(2, "would not be valid", "/net:interface[name=a]/mtu: 1 is outside the range 68..9216")
		config("set", "lab", "/net:interface/0/mtu", "100").Expect(0)
		config("schema", "add", "lab", file, "--without", "net:jumbo").Expect(0, "Added net.", "Added units.", "revision 3")
		config("schema", "add", "lab", file, "--without", "net:jumbo").Expect(0, "No change")
		config("schema", "list", "lab").Expect(0, "urn:units", "jumbo")
		config("schema", "show", "lab", "units").Expect(0, unitsModule)
		config("history", "lab").Expect(0, "schema: added net, added units")

		config("set", "lab", "/net:interface[name=a]/jumbo", "true").Expect(2, "no such node; here it has name, mtu")
		config("set", "lab", "/uplink", "a").Expect(2, "its name in the schema is net:uplink")
		config("set", "lab", "/net:uplink", "b", "--dry-run").Expect(2, `refers to "b"`)
		config("rollback", "lab", "1").Expect(2, "outside the range")
		config("apply", "lab", "--merge", "-f", ct.WriteFile(t, "more.yaml", "net:interface: [{name: 7}]\nnet:uplink: 7\nnote: any")).Expect(0)
		expectTree(t, c.Client.Config("lab"), `{"net:interface":[{"mtu":100,"name":"a"},{"name":"7"}],"net:uplink":"7","note":"any"}`)

		config("schema", "remove", "lab", "units").Expect(2, "imports units")
		config("schema", "remove", "lab", "net", "units").Expect(0)
		config("set", "lab", "/net:uplink", "b").Expect(0)
	})

	t.Run("HTTP on a follower", func(t *testing.T) {
		modelled(t, "web")
		status, answer := c.HTTP(c.Followers()[0], "PUT", "/v1/config/web/net:uplink", `"b"`)
		if status != 400 || !strings.Contains(answer, "instance-required") {
			t.Errorf("got %d %s", status, answer)
		}
		if status, answer = c.HTTP(c.Followers()[0], "GET", "/v1/stores/web/schema", ""); status != 200 || !strings.Contains(answer, "urn:units") {
			t.Errorf("got %d %s", status, answer)
		}
	})

	t.Run("a candidate may be incomplete until its commit", func(t *testing.T) {
		ctx, store := ct.Context(t), modelled(t, "draft")
		l := lockStore(t, store, client.EditOptions{Edits: []client.Edit{client.Replace("/net:uplink", "b")}})
		if err := l.Edit(ctx, client.Replace("/net:interface[name=b]/mtu", 1)); api.AsError(err).GetViolation().GetTag() != "invalid-value" {
			t.Errorf("the edit got %v", err)
		}
		_, validateErr := l.Validate(ctx, client.CommitOptions{})
		_, commitErr := l.Commit(ctx, client.CommitOptions{})
		for _, err := range []error{validateErr, commitErr} {
			if api.AsError(err).GetViolation().GetAppTag() != "instance-required" {
				t.Errorf("got %v", err)
			}
		}
		ct.Check(t, l.Edit(ctx, client.Replace("/net:interface[name=b]/mtu", 68)))
		commitCandidate(t, l)
	})

	t.Run("racing writes never leave a reference dangling", func(t *testing.T) {
		ctx, store := ct.Context(t), modelled(t, "race")
		for round := range 10 {
			name := fmt.Sprint("i", round)
			setValue(t, store, "/net:interface[name="+name+"]/mtu", 68)
			var racing sync.WaitGroup
			var referErr, deleteErr error
			racing.Go(func() { _, referErr = store.Set(ctx, "/net:uplink", name) })
			racing.Go(func() {
				_, deleteErr = store.Write(ctx, client.WriteOptions{}, client.Delete("/net:interface[name="+name+"]"))
			})
			if racing.Wait(); (referErr == nil) == (deleteErr == nil) {
				t.Fatalf("exactly one must succeed: %v; %v", referErr, deleteErr)
			}
		}
	})

	t.Run("the next leader judges the queue", func(t *testing.T) {
		ctx, store := ct.Context(t), modelled(t, "queue")
		holder := lockStore(t, store, client.EditOptions{UnlockAfterCommit: true, Edits: []client.Edit{client.Delete("/net:interface[name=a]")}})
		dangling := c.Launch("config", "set", "queue", "/net:uplink", "a")
		awaitStoreWaiters(t, store, 1)
		granted := make(chan error, 1)
		go func() {
			l, err := store.Lock(ctx, client.EditOptions{Edits: []client.Edit{client.Replace("/net:interface[name=b]/mtu", 68)}})
			if err == nil {
				_, err = l.Commit(ctx, client.CommitOptions{})
			}
			granted <- err
		}()
		awaitStoreWaiters(t, store, 2)
		c.Leader().Kill()
		commitCandidate(t, holder)
		dangling.Wait().Expect(1, "the edit was dropped", `/net:uplink: it refers to "a"`)
		ct.Check(t, <-granted)
		expectTree(t, store, `{"net:interface":[{"mtu":68,"name":"b"}]}`)
	})
}
