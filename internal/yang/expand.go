package yang

import (
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/limits"
)

func kindOf(keyword string) (kind nodeKind, isNode bool) {
	switch keyword {
	case "container":
		return container, true
	case "list":
		return list, true
	case "leaf":
		return leaf, true
	case "leaf-list":
		return leafList, true
	case "choice":
		return choice, true
	case "case":
		return branch, true
	case "anydata", "anyxml":
		return opaque, true
	case "rpc", "action", "notification":
		return operation, true
	}
	return 0, false
}

// expand gives parent the nodes that a statement defines, in the namespace of a module, and
// returns them. Those whose feature is off are marked, as others may still name them.
func (c *compiler) expand(parent *node, body *statement, m *module) (added []*node) {
	for _, s := range body.subs {
		if s.keyword == "uses" {
			added = append(added, c.use(parent, s, m)...)
			continue
		}
		kind, isNode := kindOf(s.keyword)
		if !isNode {
			continue
		}
		if kind == branch && parent.kind != choice {
			s.fail("case %s is not in a choice", s.arg)
		}
		holder := parent
		if parent.kind == choice && kind != branch {
			holder = c.addNode(parent, branch, s, m)
			added = append(added, holder)
		}
		n := c.addNode(holder, kind, s, m)
		if n.properties, n.off = slices.Clone(s.subs), !c.enabled(s); holder == parent {
			added = append(added, n)
		}
		if kind != operation {
			c.expand(n, s, m)
		}
	}
	return added
}

func (c *compiler) addNode(parent *node, kind nodeKind, s *statement, m *module) *node {
	c.spend(s, 1)
	n := &node{kind: kind, name: s.arg, module: m, parent: parent, defined: s, depth: parent.depth + 1}
	if n.depth > limits.SchemaDepth {
		s.fail("nodes nest more than %d deep, which is the limit", limits.SchemaDepth)
	}
	parent.children = append(parent.children, n)
	return n
}

func (c *compiler) use(parent *node, uses *statement, m *module) []*node {
	grouping := uses.lookup("grouping", uses.arg)
	leave := c.enter(grouping)
	added := c.expand(parent, grouping, m)
	leave()
	c.inherit(added, uses)
	for augment := range uses.all("augment") {
		c.augment(mustFind(&node{children: added}, augment, m), augment, m)
	}
	for refine := range uses.all("refine") {
		target := mustFind(&node{children: added}, refine, m)
		target.off = !c.enabled(refine) || target.off
		for _, property := range refine.subs {
			if property.keyword != "must" {
				target.removeProperty(property.keyword)
			}
		}
		target.addProperties(refine)
	}
	return added
}

// inherit puts nodes under the conditions of the uses or augment that added them.
func (c *compiler) inherit(nodes []*node, from *statement) {
	off := !c.enabled(from)
	for _, n := range nodes {
		n.inherited, n.off = slices.AppendSeq(n.inherited, from.all("when")), n.off || off
	}
}

// find returns the node that a statement's argument names, or nil. It stops at an operation, whose
// content is not configuration. A name in the statement's own module means one in m.
func find(from *node, s *statement, path string, m *module) *node {
	for name := range strings.SplitSeq(strings.TrimPrefix(strings.TrimSpace(path), "/"), "/") {
		owner, local := s.resolve(strings.TrimSpace(name), m)
		if owner == s.source.module {
			owner = m
		}
		i := slices.IndexFunc(from.children, func(n *node) bool { return n.name == local && n.module == owner })
		if i < 0 {
			return nil
		}
		if from = from.children[i]; from.kind == operation {
			break
		}
	}
	return from
}

func mustFind(from *node, s *statement, m *module) *node {
	target := find(from, s, s.arg, m)
	if target == nil {
		s.fail("the target of %s %s does not exist", s.keyword, quote(s.arg))
	}
	return target
}

// augmentAll takes the shortest targets first, since one augment may add the target of another.
func (c *compiler) augmentAll() {
	var augments []*statement
	for _, src := range c.sources {
		augments = slices.AppendSeq(augments, src.top.all("augment"))
	}
	slices.SortStableFunc(augments, func(a, b *statement) int { return strings.Count(a.arg, "/") - strings.Count(b.arg, "/") })
	for _, s := range augments {
		c.augment(mustFind(c.root, s, s.source.module), s, s.source.module)
	}
}

func (c *compiler) augment(target *node, s *statement, m *module) {
	switch target.kind {
	case operation:
	case leaf, leafList, opaque:
		s.fail("%s %s cannot be augmented", target.defined.keyword, target.name)
	default:
		c.inherit(c.expand(target, s, m), s)
	}
}

func (c *compiler) deviate(deviation *statement) {
	by := deviation.source.module
	target := mustFind(c.root, deviation, by)
	if !slices.Contains(target.module.DeviatedBy, by.Name) {
		target.module.DeviatedBy = append(target.module.DeviatedBy, by.Name)
	}
	for s := range deviation.all("deviate") {
		switch s.arg {
		case "not-supported":
			target.off = true
		case "replace":
			for _, property := range s.subs {
				target.removeProperty(property.keyword)
			}
			target.addProperties(s)
		case "add":
			target.addProperties(s)
		case "delete":
			for _, property := range s.subs {
				i := slices.IndexFunc(target.properties, func(p *statement) bool { return p.keyword == property.keyword && p.arg == property.arg })
				if i >= 0 {
					target.properties = slices.Delete(target.properties, i, i+1)
				} else if target.kind != operation {
					property.fail("%s has no %s %s to delete", target.name, property.keyword, quote(property.arg))
				}
			}
		}
	}
}

func (n *node) property(keyword string) *statement { return first(n.properties, keyword) }

func (n *node) removeProperty(keyword string) {
	n.properties = slices.DeleteFunc(n.properties, func(p *statement) bool { return p.keyword == keyword })
}

// addProperties adds those of a refine or a deviate.
func (n *node) addProperties(from *statement) {
	allowed := strings.Fields(substatements(n.defined.keyword))
	for _, property := range from.subs {
		switch once := slices.Contains(allowed, property.keyword); {
		case n.kind == operation || strings.Contains(property.keyword, ":"):
		case once && n.property(property.keyword) != nil:
			property.fail("%s has a %s statement already", n.name, property.keyword)
		case !once && !slices.Contains(allowed, property.keyword+"*"):
			property.fail("%s %s cannot have a %s statement", n.defined.keyword, n.name, property.keyword)
		default:
			n.properties = append(n.properties, property)
		}
	}
}
