package yang

import (
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/configtree"
)

// Conform checks the names and values in edits, and returns them in canonical form.
func (s *Schema) Conform(edits []configtree.Edit) ([]configtree.Edit, error) {
	if len(s.modules) == 0 {
		return edits, nil
	}
	conformed := make([]configtree.Edit, 0, len(edits))
	for _, e := range edits {
		to, err := s.locate(e.Path)
		if err != nil {
			return nil, err
		}
		if to.node != nil {
			if e, err = s.conformEdit(e, to); err != nil {
				return nil, err
			}
		}
		if e.Value != nil {
			conformed = append(conformed, to.lists...)
		}
		conformed = append(conformed, e)
	}
	return conformed, nil
}

// Canonical returns a path as the tree spells it, or as it is if it names nothing that is modelled.
func (s *Schema) Canonical(path configtree.Path) configtree.Path {
	if to, err := s.locate(path); err == nil && to.node != nil {
		return to.path
	}
	return path
}

// place is where a path leads in the schema.
type place struct {
	// node is nil outside the modules.
	node *node
	// item is whether the path names one item of the node, a list or leaf-list.
	item bool
	path configtree.Path
	// lists make sure of the lists that the path names an item of by position, since such a step
	// would not give a new list its keys.
	lists []configtree.Edit
}

func (s *Schema) locate(path configtree.Path) (place, error) {
	to := place{node: s.root}
	for _, step := range path {
		var problem *problem
		switch n := to.node; {
		case n.keys != nil && !to.item:
			if to.item = true; step.Keys == nil {
				to.lists = append(to.lists, configtree.Edit{Path: slices.Clone(to.path), Value: n.emptied(nil)})
			}
			step, problem = s.conformSelector(n, step)
		case step.Keys != nil:
			problem = problemf(badElement, "its parent is not a list").about(n.name)
		default:
			if to.node, problem = s.memberOf(n, step.Name); to.node == nil && problem == nil {
				return place{}, nil
			} else if problem == nil {
				step.Name, to.item = to.node.member, false
			}
		}
		if to.path = append(to.path, step); problem != nil {
			return place{}, problem.at(to.path)
		}
	}
	return to, nil
}

// memberOf returns the configuration node that a JSON name means under a holder. It is nil, with no
// problem, for a name at the top that is no module's business.
func (s *Schema) memberOf(holder *node, name string) (*node, *problem) {
	n := holder.byMember[name]
	module, local := configtree.SplitName(name, "")
	if m := s.modules[module]; n == nil && m != nil {
		n = holder.child(m, local)
	}
	if n != nil && n.config {
		return n, nil
	}
	switch i := slices.IndexFunc(holder.members, func(m *node) bool { return m.name == local && m.config }); {
	case n != nil:
		return nil, problemf(unknownElement, "it is state, not configuration").about(name)
	case i >= 0:
		return nil, problemf(unknownElement, "its name in the schema is %s", holder.members[i].member).about(name)
	case module != "" && s.modules[module] == nil:
		return nil, problemf(unknownNamespace, "the store has no module %s", quote(module)).about(name)
	case holder == s.root && module == "":
		return nil, nil
	}
	return nil, problemf(unknownElement, "the schema has no such node%s", holder.hint()).about(name)
}

// hint lists the names that a node takes, unless they are too many to read.
func (n *node) hint() string {
	var names []string
	for _, m := range n.members {
		if m.config {
			names = append(names, m.member)
		}
	}
	if len(names) == 0 || len(names) > 16 {
		return ""
	}
	return "; here it has " + strings.Join(names, ", ")
}

// conformSelector checks a step that names an item of a list or a leaf-list.
func (s *Schema) conformSelector(n *node, step configtree.Step) (configtree.Step, *problem) {
	if _, err := strconv.Atoi(step.Name); step.Keys == nil && (err == nil || step.Name == configtree.Append) {
		return step, nil
	}
	keys := make([]configtree.Key, len(n.keys))
	for i, name := range n.keys {
		at := slices.IndexFunc(step.Keys, func(key configtree.Key) bool { return key.Name == name })
		if at < 0 || len(step.Keys) != len(keys) {
			return step, problemf(missingElement, "select an item of %s as [%s=...]", n.name, strings.Join(n.keys, "=...][")).about(name)
		}
		value, problem := n.key(i).valueType.parse(s.textual(step.Keys[at].Value, n))
		if problem != nil {
			return step, problem
		}
		keys[i] = configtree.Key{Name: name, Value: value.Text()}
	}
	return configtree.Step{Keys: keys}, nil
}

// key returns the leaf that is one of a list's keys. A leaf-list is its own.
func (n *node) key(i int) *node {
	if n.kind == leafList {
		return n
	}
	return n.members[i]
}

func (s *Schema) conformEdit(e configtree.Edit, to place) (_ configtree.Edit, err error) {
	e.Path = to.path
	if e.Where != configtree.InPlace && (!to.item || !to.node.userOrdered) {
		return e, notOrdered(to.node).at(e.Path)
	}
	if e.Where >= configtree.Before {
		var problem *problem
		if e.Anchor, problem = s.conformSelector(to.node, e.Anchor); problem != nil {
			problem.tag, problem.attribute = badAttribute, "insert"
			return e, problem.at(e.Path)
		}
	}
	switch path := slices.Clone(e.Path); {
	case e.Value == nil:
	case to.item:
		e.Value, err = s.conformOne(to.node, e.Value, path)
	default:
		e.Value, err = s.conformAll(to.node, e.Value, path)
	}
	return e, err
}

func notOrdered(n *node) *problem {
	problem := problemf(unknownAttribute, "only an item of a list that is ordered by the user can be given a place").about(n.name)
	problem.attribute = "insert"
	return problem
}

// conformAll returns the canonical form of all that a node holds.
func (s *Schema) conformAll(n *node, value *configtree.Node, path configtree.Path) (*configtree.Node, error) {
	if n.keys == nil {
		return s.conformOne(n, value, path)
	}
	if value.Kind() != configtree.List {
		return nil, problemf(invalidValue, "it is a list, not a %s", value.Kind()).at(path)
	}
	items := make([]*configtree.Node, 0, value.Len())
	for item := range value.Items() {
		step, err := s.stepOf(n, item, append(path, configtree.Step{Name: strconv.Itoa(len(items))}))
		if err != nil {
			return nil, err
		}
		if item, err = s.conformOne(n, item, append(path, step)); err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return keyedList(n, items, path)
}

// stepOf returns the selector by which errors name an item, as it was written at a position.
func (s *Schema) stepOf(n *node, item *configtree.Node, path configtree.Path) (configtree.Step, error) {
	if n.kind == leafList || item.Kind() != configtree.Map {
		return path[len(path)-1], nil
	}
	keys := make([]configtree.Key, len(n.keys))
	for i, name := range n.keys {
		key := item.Member(name)
		if key == nil {
			key = item.Member(n.module.Name + ":" + name)
		}
		if key == nil {
			return configtree.Step{}, missingKey(name).at(path)
		}
		keys[i] = configtree.Key{Name: name, Value: key.Text()}
	}
	return configtree.Step{Keys: keys}, nil
}

func missingKey(name string) *problem {
	return problemf(missingElement, "the item lacks its key, %s", name).about(name)
}

// keyedList joins items that have their keys.
func keyedList(n *node, items []*configtree.Node, path configtree.Path) (*configtree.Node, error) {
	joined, err := configtree.NewKeyedList(n.keys, items...)
	if err == nil {
		return joined, nil
	}
	seen := map[string]bool{}
	for _, item := range items {
		step := n.stepTo(item)
		text := configtree.Path{step}.String()
		if seen[text] {
			path = append(path, step)
			break
		}
		seen[text] = true
	}
	return nil, givenTwice(n.name).at(path)
}

func givenTwice(name string) *problem { return problemf(badElement, "it is given twice").about(name) }

// conformOne returns the canonical form of a container, a leaf or one item.
func (s *Schema) conformOne(n *node, value *configtree.Node, path configtree.Path) (*configtree.Node, error) {
	if n.valueType != nil {
		v, ok := s.literalOf(value, n)
		if !ok {
			return nil, problemf(invalidValue, "it takes a value of type %s, not a %s", n.valueType.name, value.Kind()).at(path)
		}
		parsed, problem := n.valueType.parse(v)
		if problem != nil {
			return nil, problem.at(path)
		}
		return parsed, nil
	}
	// In YAML a name with nothing under it is null.
	if value.Kind() != configtree.Map && (value.Kind() != configtree.Null || n.kind == list || n == s.root) {
		return nil, problemf(invalidValue, "it is a map, not a %s", value.Kind()).at(path)
	}
	members := make([]configtree.Member, 0, value.Len())
	for name, member := range value.Members() {
		m, problem := s.memberOf(n, name)
		if m != nil && m.member != name && value.Member(m.member) != nil {
			problem = givenTwice(name)
		}
		if problem != nil {
			return nil, problem.at(under(path, name))
		}
		if m != nil {
			var err error
			if member, err = s.conformAll(m, member, under(path, m.member)); err != nil {
				return nil, err
			}
			name = m.member
		}
		members = append(members, configtree.Member{Name: name, Value: member})
	}
	return configtree.NewMap(members...), nil
}
