package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// writeTree writes files, by their paths, into a folder.
func writeTree(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		clustertest.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		clustertest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	return dir
}

func expectHostFile(t *testing.T, host *devcluster.Node, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(host.WorkDir, name)); string(got) != want {
		t.Fatalf("%s on %s holds %q (%v); want %q", name, host.Name, got, err, want)
	}
}

func idOfRun(result clustertest.Result) string {
	return clustertest.Decode[struct{ ID string }](result).ID
}

func TestWorkflowCheckNeedsNoCluster(t *testing.T) {
	t.Parallel()
	dir := writeTree(t, t.TempDir(), map[string]string{
		"bad.yaml":  "steps:\n  - {id: a, shell: x, timout: 1m}\n  - push: {src: absent, dest: x}\n",
		"good.yaml": "params: {v: }\nsteps: [{id: a, run: [echo, '${{ params.v }}']}, {use: stored}]",
	})
	bad, good := filepath.Join(dir, "bad.yaml"), filepath.Join(dir, "good.yaml")
	clustertest.Run(t, "workflow", "check", bad).Expect(2, `bad.yaml:2:23: unknown key "timout"; did you mean "timeout"?`, "bad.yaml:3:17: there is no file")
	clustertest.Run(t, "workflow", "check", bad+".yaml").Expect(2, "no such file")
	clustertest.Run(t, "workflow", "check", good).Expect(0, "is valid", "left out, for want of a cluster")
	clustertest.Run(t, "workflow", "check", good, "-p", "w=1").Expect(2, `no parameter "w"`)
	clustertest.Run(t, "workflow", "graph", good, "--format", "mermaid", "-p", "v=1.10").Expect(0, "flowchart", "echo 1.10")
	clustertest.Run(t, "run", "start", good, "--on", "all").Expect(2, `good.yaml:1:10: missing parameter "v"`)
	clustertest.Run(t, "workflow", "schema").Expect(0, `"$schema"`)
}

func TestStoredWorkflows(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 3, Hosts: 1})
	host := c.Hosts[0]
	dir := writeTree(t, t.TempDir(), map[string]string{
		"site.yaml":      "params: {v: }\nsteps: [{use: lib/files.yaml, with: {v: '${{ params.v }}'}}]",
		"lib/files.yaml": "params: {v: }\nsteps: [{push: {src: conf, dest: conf, template: true}}, {push: {src: blob, dest: blob}}]",
		"lib/conf":       "one ${{ params.v }} ${{ host.name }} ${{ config.web/port }}",
		"lib/blob":       "${{ left alone }}",
		"all.yaml":       "steps: [{use: site, with: {v: 007}}]",
		"circle.yaml":    "name: site\nparams: {v: }\nsteps: [{use: all}]",
		"open.yaml":      "params: {f: }\nsteps: [{script: '${{ params.f }}'}]",
	})
	put := func(file string) clustertest.Result { return c.Run("workflow", "put", filepath.Join(dir, file)) }
	put("all.yaml").Expect(2, `all.yaml:1:15: no workflow "site" is stored`)
	put("open.yaml").Expect(2, "open.yaml:2:18: this path depends on a parameter")
	put("site.yaml").Expect(0, "site, version 1")
	put("site.yaml").Expect(0, "site, version 1")
	writeTree(t, dir, map[string]string{"lib/conf": "two ${{ params.v }}"})
	put("site.yaml").Expect(0, "site, version 2")
	put("all.yaml").Expect(0, "all, version 1")
	put("circle.yaml").Expect(2, "circle.yaml -> all@1 -> ")

	// Everything needed is now in the cluster, and not only on its leader.
	clustertest.Check(t, os.RemoveAll(dir))
	c.Leader().Kill()
	c.Run("workflow", "show", "site@1").Expect(0, "1 to 2 are kept", "(required)", "lib/blob", "use: lib/files.yaml")
	c.Run("run", "start", "site@1", "--on", "all", "-p", "v=1.10").Expect(2, "site@1/lib/conf:1:38: ")
	c.Run("config", "set", "web", "/port", "8080").Expect(0)
	c.Run("run", "start", "site@1", "--on", "all", "-p", "v=1.10").Expect(0)
	expectHostFile(t, host, "conf", "one 1.10 host-1 8080")
	expectHostFile(t, host, "blob", "${{ left alone }}")
	c.Run("run", "start", "all", "--on", "all").Expect(0)
	expectHostFile(t, host, "conf", "two 007")

	c.Run("workflow", "delete", "site", "--yes").Expect(1, "workflow all uses site")
	c.Run("workflow", "delete", "all", "--yes").Expect(0)
	if got := fmt.Sprint(clustertest.Decode[[]struct {
		Name    string
		Version int
	}](c.Run("workflow", "list", "-o", "json"))); got != "[{site 2}]" {
		t.Errorf("stored: %s", got)
	}
}

func TestWorkflowsOnHosts(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1, Hosts: 2})

	t.Run("over HTTP, with the files in the request", func(t *testing.T) {
		body, _ := json.Marshal(map[string]any{"name": "web", "source": "steps: [{push: {src: f, dest: f}}]", "files": []any{map[string]any{"name": "f", "content": []byte("sent")}}})
		if status, answer := c.HTTP(c.Servers[0], "POST", "/v1/workflows", string(body)); status != 200 {
			t.Fatal(status, answer)
		}
		c.Run("run", "start", "web", "--on", "all").Expect(0)
		expectHostFile(t, c.Hosts[1], "f", "sent")
		// The leader never reads its own disk for a caller.
		body, _ = json.Marshal(map[string]string{"source": fmt.Sprintf("steps: [{script: %q}]", c.ContextFile())})
		if status, answer := c.HTTP(c.Servers[0], "POST", "/v1/workflows:check", string(body)); status != 400 || !strings.Contains(answer, "workflow:1:18: no file") {
			t.Fatal(status, answer)
		}
	})

	t.Run("a used workflow cleans up once, and only where it began", func(t *testing.T) {
		dir := writeTree(t, t.TempDir(), map[string]string{
			"lib.yaml": "params: {bad: }\nsteps: [{shell: 'test $MUSTER_HOST != $MUSTER_PARAM_BAD'}]\nfinally: [{shell: 'echo $MUSTER_STEP >> cleaned'}]",
			"top.yaml": "rollout: {max_failures: 1}\nsteps: [{id: a, use: lib.yaml, with: {bad: host-1}}, {id: b, use: lib.yaml, with: {bad: none}}]",
		})
		c.Run("run", "start", filepath.Join(dir, "top.yaml"), "--on", "all").Expect(1)
		expectHostFile(t, c.Hosts[0], "cleaned", "finally/a/shell-2\n")
		expectHostFile(t, c.Hosts[1], "cleaned", "a/shell-2\nb/shell-2\n")
	})

	t.Run("record", func(t *testing.T) {
		dir := writeTree(t, t.TempDir(), map[string]string{"w.yaml": "steps: [{id: note, script: note.sh}]", "note.sh": "echo script >> notes"})
		first := idOfRun(c.Run("run", "start", filepath.Join(dir, "w.yaml"), "--on", "all", "-o", "json").Expect(0))
		// These two overlap, since each waits for the other.
		meet := func(host, other string) *clustertest.Process {
			return c.Launch("exec", "--on", host, "-o", "json", "--", "sh", "-c", "touch ../$MUSTER_HOST.here; until test -e ../$0.here; do sleep 0.05; done; echo met >> notes", other)
		}
		left, right := meet("host-1", "host-2"), meet("host-2", "host-1")
		runs := []string{idOfRun(left.Wait().Expect(0)), idOfRun(right.Wait().Expect(0)), first}

		c.Run(append([]string{"workflow", "record"}, runs...)...).Expect(0, "steps:\n  - id: note\n", "\n  - parallel:\n", "on: host-2", "names 1 file")
		c.Run(append([]string{"workflow", "record", "--put", "--name", "again"}, runs...)...).Expect(0, "again, version 1")
		c.Run("run", "start", "again", "--on", "all").Expect(0)
		expectHostFile(t, c.Hosts[0], "notes", "script\nmet\nscript\nmet\n")
	})
}
