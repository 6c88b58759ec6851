package yang

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/configtree"
)

// arrange settles the shape of the tree below n: what is in it, and by which names.
func (c *compiler) arrange(n *node) {
	n.children = slices.DeleteFunc(n.children, func(child *node) bool { return child.off || child.kind == operation })
	for _, child := range n.children {
		if child.holder = n; n.kind == choice || n.kind == branch {
			child.holder = n.holder
		}
		config := child.property("config")
		if child.config = config.argOr(strconv.FormatBool(n.config)) == "true"; child.config && !n.config {
			config.fail("%s cannot be configuration, as its parent is not", child.name)
		}
		c.arrange(child)
		if child.kind == choice || child.kind == branch {
			n.members = append(n.members, child.members...)
		} else {
			n.members = append(n.members, child)
		}
	}
	if n.kind == list && n.config {
		arrangeKeys(n)
	}
	if n.kind == container || n.kind == list {
		nameMembers(n)
	}
}

func arrangeKeys(n *node) {
	key := n.property("key")
	if key == nil || strings.TrimSpace(key.arg) == "" {
		n.defined.fail("list %s is configuration, so it needs a key", n.name)
	}
	for _, name := range strings.Fields(key.arg) {
		found := find(n, key, name, n.module)
		if found == nil || found.kind != leaf || found.parent != n || found.module != n.module || !found.config || slices.Contains(n.keys, found.name) {
			key.fail("the key %s must name a leaf of list %s, once", quote(name), n.name)
		}
		n.members = slices.Insert(slices.DeleteFunc(n.members, func(m *node) bool { return m == found }), len(n.keys), found)
		n.keys = append(n.keys, found.name)
	}
}

func nameMembers(n *node) {
	n.byMember = make(map[string]*node, len(n.members))
	for i, m := range n.members {
		if m.index, m.member = i, m.name; m.module != n.module {
			m.member = m.module.Name + ":" + m.name
		}
		if other := n.byMember[m.member]; other != nil {
			m.defined.fail("%s is defined twice, here and at %s", m.name, other.defined.parsed.Location())
		}
		n.byMember[m.member] = m
	}
}

// finish compiles the constraints of the configuration below parent. State is never stored, so
// there is nothing to enforce on it.
func (c *compiler) finish(parent *node) {
	for _, n := range parent.children {
		if !n.config {
			continue
		}
		c.finishConditions(n)
		n.presence, n.mandatory = n.property("presence") != nil, n.property("mandatory").argOr("") == "true"
		switch n.kind {
		case opaque:
			n.defined.refuse(n.defined.keyword + " " + n.name + " as configuration")
		case leaf:
			c.finishValue(n)
		case leafList:
			n.keys = []string{configtree.Self}
			finishCounts(n)
			c.finishValue(n)
		case list:
			finishCounts(n)
			finishUniques(n)
		case choice:
			finishChoice(n)
		}
		c.finish(n)
		n.conditional = n.conditional || n.whens != nil
		n.reaches = n.reaches || n.conditional || n.musts != nil
		switch n.kind {
		case container:
			n.demands = !n.presence && (n.demands || n.musts != nil)
		case leaf, leafList, list:
			n.demands = n.mandatory || n.minElements > 0 || n.defaults != nil && n.reaches
		case choice:
			n.demands = n.mandatory || n.defaultCase != nil && n.defaultCase.demands
		}
		parent.conditional, parent.reaches, parent.demands = parent.conditional || n.conditional, parent.reaches || n.reaches, parent.demands || n.demands
	}
}

func (c *compiler) finishConditions(n *node) {
	if n.parent != n.holder {
		n.whens = slices.Clone(n.parent.whens)
	}
	for _, when := range n.inherited {
		n.whens = append(n.whens, &condition{c.expression(when, n.module), true})
	}
	if when := n.property("when"); when != nil {
		n.whens = append(n.whens, &condition{c.expression(when, n.module), !n.isData()})
	}
	for must := range withKeyword(n.properties, "must") {
		n.musts = append(n.musts, &condition{expression: c.expression(must, n.module)})
	}
}

func finishCounts(n *node) {
	count := func(keyword string, least, absent int) int {
		s := n.property(keyword)
		if s == nil || s.arg == "unbounded" && absent > 0 {
			return absent
		}
		value, err := strconv.Atoi(s.arg)
		if err != nil || value < least {
			s.fail("%s must be a whole number from %d, not %s", keyword, least, quote(s.arg))
		}
		return value
	}
	n.minElements = count("min-elements", 0, 0)
	n.maxElements = count("max-elements", max(n.minElements, 1), math.MaxInt)
	n.userOrdered = n.property("ordered-by").argOr("") == "user"
}

func finishUniques(n *node) {
	for unique := range withKeyword(n.properties, "unique") {
		var leaves []*node
		for _, path := range strings.Fields(unique.arg) {
			found := find(n, unique, path, n.module)
			if found == nil && unique.source.module != n.module {
				found = find(n, unique, path, unique.source.module)
			}
			holder := n
			if found != nil {
				for holder = found.holder; holder.kind == container; {
					holder = holder.holder
				}
			}
			if found == nil || found.kind != leaf || holder != n {
				unique.fail("unique %s does not name a leaf of list %s", quote(path), n.name)
			}
			leaves = append(leaves, found)
		}
		if leaves == nil {
			unique.fail("unique names no leaf")
		}
		n.uniques = append(n.uniques, leaves)
	}
}

func finishChoice(n *node) {
	s := n.property("default")
	if s == nil {
		return
	}
	if n.defaultCase = find(n, s, s.arg, n.module); n.defaultCase == nil || n.mandatory {
		s.fail("the default of choice %s must be one of its cases, and the choice not mandatory", n.name)
	}
}

func (c *compiler) finishValue(n *node) {
	t := c.typeOfLeaf(n)
	n.reaches = t.refers
	if (n.kind == leafList || n.isKey()) && t.admits("empty") {
		n.defined.refuse("the type empty in a key or a leaf-list")
	}
	defaults := slices.Collect(withKeyword(n.properties, "default"))
	switch required := n.mandatory || n.minElements > 0; {
	case required && defaults != nil:
		defaults[0].fail("%s is mandatory, so it cannot have a default", n.name)
	case required || n.isKey():
		return
	case defaults == nil && t.fallback != nil:
		defaults = append(defaults, t.fallback)
	}
	for _, s := range defaults {
		value, problem := t.parse(literal{text: s.arg, inModule: true, module: s.source.moduleOf})
		if problem != nil {
			s.fail("the default of %s is not valid: %s", n.name, problem.message)
		}
		n.defaults = append(n.defaults, value)
	}
}

// moduleOf resolves the prefix, if any, of a value in a module.
func (src *source) moduleOf(prefix string) *module {
	if prefix == "" {
		return src.module
	}
	return src.prefixes[prefix]
}
