package steps

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/internal/limits"
)

const byteOrderMark = "\ufeff"

// fetch hands use the content of a file. Reading it to its end fails unless it is intact.
func (t *task) fetch(file *api.PlanFile, use func(io.Reader) error) error {
	ctx, cancel := t.context()
	defer cancel()
	content := filestore.Fetch(ctx, t.config.Parent, file)
	defer content.Close()
	err := use(filestore.Verify(file, content))
	if err == nil {
		err = context.Cause(ctx)
	}
	return err
}

func (t *task) script(script *api.ScriptAction) (*nodepb.WordReport, error) {
	file := script.GetFile()
	if file.GetSize() > limits.ScriptBytes {
		return nil, fmt.Errorf("script %s has more than %d bytes; push it, and then run it", file.GetName(), limits.ScriptBytes)
	}
	args, err := t.values.RenderAll(script.GetArgs())
	if err != nil {
		return nil, err
	}
	return t.command(args, func() ([]string, error) {
		var text []byte
		if err := t.fetch(file, func(content io.Reader) (err error) {
			text, err = io.ReadAll(content)
			return err
		}); err != nil {
			return nil, err
		}
		text = unixText(text)
		local := filepath.Join(t.Scratch, path.Base(file.GetName()))
		if err := os.WriteFile(local, text, 0o700); err != nil {
			return nil, err
		}
		return append(interpreter(text), local), t.account.give(local)
	})
}

// unixText undoes what other systems' editors do to a script. The first line tells.
func unixText(text []byte) []byte {
	text = bytes.TrimPrefix(text, []byte(byteOrderMark))
	if first, _, _ := bytes.Cut(text, []byte("\n")); bytes.Contains(first, []byte("\r")) {
		return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	}
	return text
}

// interpreter reads a #! line as Linux does. Leaving that to the kernel would fail
// wherever the scratch folder is mounted noexec.
func interpreter(text []byte) []string {
	first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	line, ok := strings.CutPrefix(string(first), "#!")
	if line = strings.TrimSpace(line); !ok || line == "" {
		return []string{shellPath}
	}
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return []string{line[:i], strings.TrimSpace(line[i:])}
	}
	return []string{line}
}
