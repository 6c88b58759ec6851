package yang

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
)

// document is a tree as expressions see it (RFC 7950, section 6.4.1): with the defaults that are in
// use, and the containers that need not be written. It is built only as far as it is looked at.
type document struct {
	*Schema
	root    *instance
	paths   map[site]*nodeSet
	indexes map[site]map[string][]*instance
	// budget is the steps that expressions may still take.
	budget int
}

// instance is a container, a leaf, or one item of a list or leaf-list.
type instance struct {
	schema *node
	parent *instance
	// value is nil for a container that is not written.
	value           *configtree.Node
	depth, position int
	// members holds, by the index of their schema node, the children that have been asked for.
	members [][]*instance
}

func (s *Schema) document(tree *configtree.Node) *document {
	return &document{
		Schema: s, root: &instance{schema: s.root, value: tree}, budget: limits.XPathSteps + tree.Size()/4,
		paths: map[site]*nodeSet{}, indexes: map[site]map[string][]*instance{},
	}
}

// outOfSteps unwinds an evaluation that has spent its budget.
type outOfSteps struct{}

func (d *document) spend(steps int) {
	if d.budget -= steps; d.budget < 0 {
		panic(outOfSteps{})
	}
}

func (i *instance) child(n *node, value *configtree.Node, position int) *instance {
	return &instance{schema: n, parent: i, value: value, depth: i.depth + 1, position: position}
}

func (i *instance) path() configtree.Path {
	if i.parent == nil {
		return nil
	}
	path := under(i.parent.path(), i.schema.member)
	if i.schema.keys != nil {
		path = append(path, i.schema.stepTo(i.value))
	}
	return path
}

// instances returns those of a node under its holder. The result must not be changed.
func (d *document) instances(holder *instance, n *node) []*instance {
	if holder.members == nil {
		holder.members = make([][]*instance, len(holder.schema.members))
	}
	if known := holder.members[n.index]; known != nil {
		return known
	}
	found := []*instance{}
	holder.members[n.index] = found // A default whose condition leads back to it sees nothing.
	values := n.defaults
	switch value := n.in(holder.value); {
	case value != nil && n.keys != nil:
		values = slices.Collect(value.Items())
	case value != nil:
		values = []*configtree.Node{value}
	case !n.config || values == nil && (n.kind != container || n.presence) || !inUse(holder.value, n) || d.falseWhen(holder, n) != nil:
		return found
	case n.kind == container:
		values = []*configtree.Node{nil}
	}
	for position, value := range values {
		found = append(found, holder.child(n, value, position))
	}
	holder.members[n.index] = found
	return found
}

func (d *document) children(holder *instance) (children []*instance) {
	for _, n := range holder.schema.members {
		children = append(children, d.instances(holder, n)...)
	}
	d.spend(len(holder.schema.members) + len(children))
	return children
}

// inUse reports whether each case around a node is the chosen one, or else the default.
func inUse(holder *configtree.Node, n *node) bool {
	for around := n.parent; around.kind == branch; around = around.parent.parent {
		if chosen := around.parent.chosen(holder); chosen != around && (chosen != nil || around.parent.defaultCase != around) {
			return false
		}
	}
	return true
}

// chosen returns the case of a choice that has data, or nil.
func (n *node) chosen(holder *configtree.Node) *node {
	for _, option := range n.children {
		if slices.ContainsFunc(option.members, func(m *node) bool { return m.in(holder) != nil }) {
			return option
		}
	}
	return nil
}

// falseWhen returns a condition of a node that does not hold, or nil. The node's own sees it as a
// stand-in with no content (RFC 7950, section 7.21.5).
func (d *document) falseWhen(holder *instance, n *node) *condition {
	for _, when := range n.whens {
		at := holder
		if !when.onHolder {
			at = holder.child(n, nil, 0)
		}
		if !d.evaluate(when.expression, at).holds() {
			return when
		}
	}
	return nil
}

// textOf returns a node's string value.
func (d *document) textOf(i *instance) string {
	if i.schema.valueType == nil {
		var text strings.Builder
		for _, child := range d.children(i) {
			text.WriteString(d.textOf(child))
		}
		return text.String()
	}
	if i.value == nil {
		return ""
	}
	d.spend(1 + len(i.value.Text())/64)
	return i.value.Text()
}

// targets returns the nodes that a leaf refers to through a leafref.
func (d *document) targets(leafref *valueType, i *instance) []*instance {
	return d.withText(d.evaluate(leafref.path, i).nodes, d.textOf(i))
}

// typeOf returns the built-in type, with its restrictions, that a stored value of a leaf has.
func (s *Schema) typeOf(n *node, value *configtree.Node) *valueType {
	t := n.valueType
	if t.members != nil {
		v, _ := s.literalOf(value, n)
		if _, matched, problem := t.match(v); problem == nil {
			return matched
		}
	}
	return t
}
