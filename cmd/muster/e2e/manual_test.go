//go:build docs

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	fileName  = regexp.MustCompile(`^(?:#|//) ([\w./-]+\.\w+)\n`)
)

// TestManual runs the `sh` blocks of each page, in order, as one script against a cluster like that
// of `muster dev`. Any other block that starts with a comment such as "# app.yaml" is that file.
// Commands that need other machines, or that do not end, stand in `console` blocks and have tests
// of their own.
func TestManual(t *testing.T) {
	root, err := filepath.Abs("../../..")
	ct.Check(t, err)
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	ct.Check(t, err)
	for _, page := range append(pages, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(page)
		ct.Check(t, err)
		if strings.Contains(string(text), "```sh\n") {
			t.Run(filepath.Base(page), func(t *testing.T) { runPage(t, root, string(text)) })
		}
	}
}

func runPage(t *testing.T, root, text string) {
	c, dir := ct.Start(t, devcluster.Options{Servers: 3, Hosts: 5}), t.TempDir()
	ct.Check(t, os.Symlink(filepath.Join(root, "examples"), filepath.Join(dir, "examples")))
	var script string
	for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
		if block[1] == "sh" {
			script += block[2]
		} else if name := fileName.FindStringSubmatch(block[2]); name != nil {
			path := filepath.Join(dir, name[1])
			ct.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
			ct.Check(t, os.WriteFile(path, []byte(block[2]), 0o755))
		}
	}
	shell := exec.CommandContext(ct.Context(t), "bash", "-euxo", "pipefail", "-c", script)
	shell.Dir, shell.WaitDelay = dir, time.Second
	shell.Env = append(os.Environ(), "PATH="+filepath.Dir(ct.Binary())+":"+os.Getenv("PATH"), "XDG_CONFIG_HOME="+dir,
		"MUSTER_CONTEXT="+c.ContextFile(), "DIR="+c.Path(), "ADDRESS="+c.Servers[0].Address)
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
}
