//go:build shared && yanglint

package yang

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

// yanglint returns configuration as libyang prints it in the other encoding, or why it is not valid.
func yanglint(t *testing.T, modules []*api.SchemaModule, from, to, data string) (printed, refusal string) {
	file := filepath.Join(t.TempDir(), "data."+from)
	if err := os.WriteFile(file, []byte(data+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"-D", "-p", filepath.Dir(modules[0].File), "-t", "config", "-f", to}
	for _, m := range modules {
		if m.BelongsTo == "" {
			args = append(args, "-F", m.Name+":*")
		}
	}
	for _, m := range modules {
		if m.BelongsTo == "" {
			args = append(args, m.File)
		}
	}
	var stderr bytes.Buffer
	cmd := exec.Command("yanglint", append(args, file)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if _, refused := errors.AsType[*exec.ExitError](err); refused && strings.Contains(stderr.String(), "Failed to parse input data") {
		return "", stderr.String()
	} else if err != nil {
		t.Fatalf("yanglint: %v: %s", err, &stderr)
	}
	return string(out), ""
}

func TestYanglintAgrees(t *testing.T) {
	for file, folder := range map[string]string{"shop.txt": "testdata", "ietf.txt": ietfFolder} {
		s, valid, invalid := must(Compile(modulesIn(t, folder))), 0, 0
		for _, c := range samples(file) {
			ours, err := s.Adopt(tree(c.json))
			theirXML, refusal := yanglint(t, s.Modules(), "json", "xml", c.json)
			if (err == nil) != (refusal == "") {
				t.Errorf("%s\n\tMuster: %v\n\tyanglint: %s", c.json, err, refusal)
				continue
			}
			if err != nil {
				invalid++
				continue
			}
			valid++
			if read, err := commitXML(s, configtree.NewMap(), Replace, theirXML); err != nil || !configtree.Equal(read, ours) {
				t.Errorf("%s\n\tis not what Muster reads from yanglint's %s: %v", ours.JSON(), theirXML, err)
			}
			theirJSON, refusal := yanglint(t, s.Modules(), "xml", "json", xmlOf(s, ours))
			if refusal != "" || !bytes.Equal(tree(theirJSON).JSON(), ours.JSON()) {
				t.Errorf("%s\n\tis not what yanglint reads from Muster's %s: %s%s", ours.JSON(), xmlOf(s, ours), theirJSON, refusal)
			}
		}
		t.Logf("%s: they agree on %d valid and %d invalid documents", file, valid, invalid)
	}
}

func TestYanglintAcceptsDataWithNoSchema(t *testing.T) {
	data := xmlOf(must(Compile(nil)), tree(`{"web":{"replicas":2,"hosts":["a","1",null]},"a b":{}}`))
	if _, refusal := yanglint(t, []*api.SchemaModule{Builtin()}, "xml", "xml", data); refusal != "" {
		t.Errorf("%s: %s", data, refusal)
	}
}
