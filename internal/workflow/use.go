package workflow

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// IsPath reports whether a reference to a workflow names a file, not a stored template.
func IsPath(reference string) bool {
	return strings.Contains(reference, "/") || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(reference)))
}

// ParseReference splits NAME or NAME@VERSION. Without a version it returns 0, for the newest.
func ParseReference(reference string) (name string, version uint64, err error) {
	name, number, pinned := strings.Cut(reference, "@")
	if pinned {
		if version, err = strconv.ParseUint(number, 10, 64); err != nil || version == 0 {
			return "", 0, fmt.Errorf("%.80q is not NAME or NAME@VERSION; versions count from 1", reference)
		}
	}
	return name, version, CheckName(name)
}

// use inlines another workflow.
func (c *compiler) use(at place, n *yamldoc.Node, id string) *block {
	var args []argument
	for _, f := range c.entries(n.Get("with"), "with") {
		arg := argument{name: f.Key, pos: f.Pos}
		if f.Value.Kind == yamldoc.List {
			arg.value = c.values(at, f.Value, f.Key)
		} else {
			arg.value = c.substitute(at, f.Value, f.Key)
		}
		args = append(args, arg)
	}
	reference := n.Get("use")
	doc := c.used(at, reference)
	if doc == nil || !c.link(at.doc, doc, reference.Pos) {
		return group(api.ControlNode_sequence, nil)
	}
	for _, key := range []string{"rollout", "prepare"} {
		if ignored := doc.root.Get(key); ignored != nil {
			c.errs.Addf(reference.Pos, "the %s at %s would be ignored, because a run has only that of its top workflow; move it there", key, ignored.Pos)
		}
	}
	c.bind(doc, c.declare(doc), args, reference.Pos)

	at.doc, at.item, at.prefix, at.suffix = doc, nil, id+"/", ""
	steps := c.list(at, doc.root.Get("steps"), "steps", api.ControlNode_sequence)
	inCleanup := at.cleanup
	at.cleanup = true
	finally := c.list(at, doc.root.Get("finally"), "finally", api.ControlNode_sequence)
	if inCleanup || finally.isEmpty() {
		return group(api.ControlNode_sequence, []*block{steps, finally})
	}
	entered := &block{step: joinStep()}
	c.cleanups = append(c.cleanups, c.guardedCopy(finally, entered))
	return group(api.ControlNode_sequence, []*block{entered, steps, finally})
}

// used finds and parses the workflow that a use step names, or returns nil.
func (c *compiler) used(at place, n *yamldoc.Node) *document {
	if n.Kind == yamldoc.Map {
		c.errs.Addf(n.Pos, "use takes a stored workflow's name or a file's path; parameters go beside it, under `with`")
		return nil
	}
	reference, known := c.constant(at, n, "use")
	if IsPath(reference) {
		return c.usedFile(at, n)
	}
	if !known {
		return nil
	}
	name, version, err := ParseReference(reference)
	if err != nil {
		c.errs.Addf(n.Pos, "use: %v", err)
		return nil
	}
	if c.Cluster == nil {
		c.out.NeedsCluster = true
		return nil
	}
	source, err := c.Cluster.Template(name, version)
	if err != nil {
		c.lookupFailed(n.Pos, err)
		return nil
	}
	return c.open(source)
}

func (c *compiler) usedFile(at place, n *yamldoc.Node) *document {
	name, known := c.filePath(at, n, "use")
	if !known {
		return nil
	}
	source := Source{Name: at.doc.displayName(name), Files: at.doc.source.Files}
	if _, parsed := c.documents[source.Name]; !parsed {
		data, err := source.Files.Read(name, limits.WorkflowBytes)
		if err != nil {
			c.lookupFailed(n.Pos, err)
			return nil
		}
		source.Text = string(data)
	}
	doc := c.open(source)
	if doc != nil {
		doc.folder, doc.top = path.Dir(name), at.doc.top
	}
	return doc
}

// link records that user uses doc, unless that closes a cycle or nests too deeply.
func (c *compiler) link(user, doc *document, pos yamldoc.Pos) bool {
	doc.user = user
	chain := []string{doc.source.Name}
	for d := user; d != nil; d = d.user {
		if chain = append(chain, d.source.Name); d.root == doc.root {
			slices.Reverse(chain)
			c.errs.Addf(pos, "these workflows use each other in a cycle: %s", strings.Join(chain, " -> "))
			return false
		}
	}
	if len(chain) > limits.WorkflowUseDepth {
		c.errs.Addf(pos, "workflows may use one another at most %d deep", limits.WorkflowUseDepth)
		return false
	}
	return true
}

// guardedCopy copies a used workflow's finally list for the plan's own. Each
// copied step runs only if the use was entered and its original did not pass.
func (c *compiler) guardedCopy(original, entered *block) *block {
	b := &block{kind: original.kind, needs: original.needs}
	if original.id != "" {
		b.id = c.instanceID(place{prefix: "finally/"}, original.id)
	}
	if original.step != nil {
		b.step, b.entered, b.twin = original.step.CloneVT(), entered, original
		b.step.Id = b.id
	}
	for _, child := range original.children {
		b.children = append(b.children, c.guardedCopy(child, entered))
	}
	return b
}
