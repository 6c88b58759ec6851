package workflow

import (
	"bytes"
	"path"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// Files are those that a workflow names. A name is a clean path from the
// workflow file's folder, or an absolute one.
type Files interface {
	// Stat returns a file's digest and size.
	Stat(name string) (*api.PlanFile, error)
	// Read returns the content of a file of at most limit bytes.
	Read(name string, limit int) ([]byte, error)
}

// displayName is what errors call one of the workflow's files.
func (d *document) displayName(name string) string {
	switch {
	case d.top.Template != "":
		return d.top.Name + "/" + name
	case path.IsAbs(name):
		return name
	}
	return path.Join(path.Dir(d.top.Name), name)
}

// filePath reads a path and resolves it against the folder of its document.
func (c *compiler) filePath(at place, n *yamldoc.Node, what string) (name string, known bool) {
	if name, known = c.constant(at, n, what); !known {
		if n != nil {
			c.out.OpenFiles.Addf(n.Pos, "this path depends on a parameter without a default, so the file cannot be stored with the workflow; give it a default, or start the run from the workflow's file")
		}
		return name, false
	}
	if !path.IsAbs(name) {
		name = path.Join(at.doc.folder, name)
	}
	return path.Clean(name), true
}

// file finds the file that a step sends, and lists it in the plan.
func (c *compiler) file(at place, src *yamldoc.Node, limit uint64) (file *api.PlanFile, found bool) {
	name, known := c.filePath(at, src, "src")
	if !known {
		return &api.PlanFile{Name: name}, false
	}
	file, err := at.doc.source.Files.Stat(name)
	if err != nil {
		c.lookupFailed(src.Pos, err)
		return nil, false
	}
	if file.GetSize() > limit {
		c.errs.Addf(src.Pos, "%s is larger than the %d MiB that this step can send", name, limit>>20)
	}
	if !c.digests[file.GetSha256()] {
		if c.digests[file.GetSha256()] = true; len(c.digests) > limits.PlanFiles {
			c.errs.Addf(src.Pos, "a workflow may send at most %d files; pack them into an archive", limits.PlanFiles)
		}
		c.out.Plan.Files = append(c.out.Plan.Files, file)
	}
	return file, true
}

// holes finds and evaluates the expressions in a pushed template.
func (c *compiler) holes(at place, src yamldoc.Pos, file *api.PlanFile) []*api.Hole {
	t, err := c.template(at.doc, file)
	if err != nil {
		c.lookupFailed(src, err)
	}
	var holes []*api.Hole
	for _, s := range t {
		text := c.evaluate(at, s.pos, s.span).lines().text()
		if !c.spend(s.pos, 0, 1+text.SizeVT()) {
			break
		}
		holes = append(holes, &api.Hole{Offset: uint32(s.start), Length: uint32(s.end - s.start), Value: text})
	}
	return holes
}

// placedSpan is an expression in a pushed template.
type placedSpan struct {
	span
	pos yamldoc.Pos
}

// template scans a file once, however many steps push it.
func (c *compiler) template(doc *document, file *api.PlanFile) ([]placedSpan, error) {
	pos := yamldoc.Pos{File: doc.displayName(file.GetName()), Line: 1, Column: 1}
	if found, scanned := c.templates[pos.File]; scanned {
		return found, nil
	}
	data, err := doc.source.Files.Read(file.GetName(), limits.PushTemplateBytes)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, api.Errorf(api.Error_invalid, "%s is binary or UTF-16, so it cannot be a template; save it as UTF-8, or remove template: true", pos.File)
	}
	var found []placedSpan
	text, offset := string(data), 0
	for s := range spans(text) {
		pos, offset = pos.After(text[offset:s.start]), s.start
		s.expression = strings.ToValidUTF8(s.expression, "?")
		found = append(found, placedSpan{s, pos})
	}
	c.templates[pos.File] = found
	return found, nil
}
