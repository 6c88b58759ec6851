package yang

import (
	"slices"
	"strings"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/internal/configtree"
)

// The namespaces of the attributes operation, and insert, key and value.
const (
	netconfNamespace = "urn:ietf:params:xml:ns:netconf:base:1.0"
	yangNamespace    = "urn:ietf:params:xml:ns:yang:1"
)

// Operation is one of edit-config's (RFC 6241, section 7.2), as it is spelled there.
type Operation string

// The operations that can be the default.
const (
	Merge   Operation = "merge"
	Replace Operation = "replace"
	None    Operation = "none"
)

func (o Operation) op() (op configtree.Op, known bool) {
	i := slices.Index([]Operation{Merge, Replace, "create", "delete", "remove"}, o)
	return configtree.Op(max(i, 0)), i >= 0
}

// Edits returns the edits, at least one, that a <config> element asks for. current, the tree that
// they are for, only tells the types of data that has no schema.
func (s *Schema) Edits(config *etree.Element, defaultOperation Operation, current *configtree.Node) ([]configtree.Edit, error) {
	r := xmlReader{Schema: s, current: current}
	if defaultOperation == Replace && !marked(config) {
		tree, err := r.whole(config)
		return []configtree.Edit{{Op: configtree.Replace, Value: tree}}, err
	}
	if defaultOperation == Replace {
		r.edits, defaultOperation = append(r.edits, configtree.Edit{Op: configtree.Replace, Value: configtree.NewMap()}), Merge
	}
	if err := r.editChildren(config, s.root, nil, defaultOperation, 0); err != nil {
		return nil, err
	}
	if r.edits == nil {
		// This changes nothing, whether the top is a map or a list.
		r.edits = []configtree.Edit{{Op: configtree.Remove, Path: configtree.Path{{Name: configtree.Append}}}}
		if current == nil || current.Kind() == configtree.Map {
			r.edits[0] = configtree.Edit{Value: configtree.NewMap()}
		}
	}
	return r.edits, nil
}

type xmlReader struct {
	*Schema
	current *configtree.Node
	edits   []configtree.Edit
}

// whole reads a <config> that has no operations in it as a tree.
func (r *xmlReader) whole(config *etree.Element) (*configtree.Node, error) {
	tree, err := r.value(config, r.root, nil)
	for el := range config.ChildElementsSeq() {
		if err != nil || !isFreeTop(el) {
			continue
		}
		var free *configtree.Node
		if free, err = r.freeTopValue(el); err == nil {
			tree, err = configtree.Apply(tree, configtree.Edit{Value: free})
		}
	}
	return tree, err
}

// marked reports whether any element below el has an operation or a place of its own.
func marked(el *etree.Element) bool {
	for child := range el.ChildElementsSeq() {
		if slices.ContainsFunc(child.Attr, func(a etree.Attr) bool { return a.Space != "xmlns" && (a.Key == "operation" || a.Key == "insert") }) ||
			marked(child) {
			return true
		}
	}
	return false
}

func textOf(el *etree.Element) (text string) {
	if len(el.Child) < 2 {
		return el.Text()
	}
	var b strings.Builder
	for _, token := range el.Child {
		if data, ok := token.(*etree.CharData); ok {
			b.WriteString(data.Data)
		}
	}
	return b.String()
}

// inXML returns text whose prefixes are those in scope at an element.
func (s *Schema) inXML(text string, el *etree.Element) literal {
	return literal{text: text, module: func(prefix string) *module {
		declaration := "xmlns:" + prefix
		if prefix == "" {
			declaration = "xmlns"
		}
		for scope := el; scope != nil; scope = scope.Parent() {
			if i := slices.IndexFunc(scope.Attr, func(a etree.Attr) bool { return a.FullKey() == declaration }); i >= 0 {
				return s.byNamespace[scope.Attr[i].Value]
			}
		}
		// ncclient drops a declaration if the namespace is in scope under another name.
		for _, described := range s.described {
			if described.Prefix == prefix && described.BelongsTo == "" {
				return s.modules[described.Name]
			}
		}
		return s.modules[prefix]
	}}
}

// nodeOf returns the node that an element stands for under its holder.
func (r *xmlReader) nodeOf(el *etree.Element, holder *node, path configtree.Path) (*node, error) {
	m := r.byNamespace[el.NamespaceURI()]
	if m == nil {
		return nil, problemf(unknownNamespace, "no module of the store has the namespace %s of <%s>; data with no schema goes in <%s xmlns=%q>",
			quote(el.NamespaceURI()), el.Tag, freeTopName, freeNamespace).about(el.Tag).at(path)
	}
	if n := holder.child(m, el.Tag); n != nil && n.config {
		return n, nil
	}
	name := m.Name + ":" + el.Tag
	_, problem := r.memberOf(holder, name)
	return nil, problem.at(under(path, name))
}

// attributes holds those that an element of a <config> may have, by local name.
type attributes map[string]string

func attributesOf(el *etree.Element, allowed ...string) (found attributes, _ *problem) {
	for _, a := range el.Attr {
		if a.Space == "xmlns" || a.FullKey() == "xmlns" {
			continue
		}
		namespace := a.NamespaceURI()
		if !slices.Contains(allowed, a.Key) || namespace != "" && namespace != netconfNamespace && namespace != yangNamespace {
			return nil, attributeProblem(unknownAttribute, el, a.Key, "it cannot have the attribute "+a.FullKey())
		}
		if found == nil {
			found = attributes{}
		}
		found[a.Key] = a.Value
	}
	return found, nil
}

func attributeProblem(tag string, el *etree.Element, attribute, message string) *problem {
	return &problem{tag: tag, element: el.Tag, attribute: attribute, message: message}
}

// operation returns the one that an element gives, or else inherits.
func (a attributes) operation(el *etree.Element, inherited Operation) (Operation, *problem) {
	given, ok := a["operation"]
	if !ok {
		return inherited, nil
	}
	if _, known := Operation(given).op(); !known {
		return "", attributeProblem(badAttribute, el, "operation", quote(given)+" is not merge, replace, create, delete or remove")
	}
	return Operation(given), nil
}

// editChildren adds the edits for the elements in el. The first existing steps of path must exist.
func (r *xmlReader) editChildren(el *etree.Element, holder *node, path configtree.Path, inherited Operation, existing int) error {
	if err := checkNoText(el, path); err != nil {
		return err
	}
	for child := range el.ChildElementsSeq() {
		if holder == r.root && isFreeTop(child) {
			if err := r.editFreeTop(child, inherited); err != nil {
				return err
			}
			continue
		}
		n, err := r.nodeOf(child, holder, path)
		if err == nil {
			err = r.edit(child, n, under(slices.Clip(path), n.member), inherited, existing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *xmlReader) edit(el *etree.Element, n *node, path configtree.Path, inherited Operation, existing int) (err error) {
	given, problem := attributesOf(el, "operation", "insert", "key", "value")
	if problem != nil {
		return problem.at(path)
	}
	operation, problem := given.operation(el, inherited)
	if problem != nil {
		return problem.at(path)
	}
	e := configtree.Edit{Existing: existing, Value: configtree.NewMap()}
	if e.Op, _ = operation.op(); n.kind == leaf && n.isKey() && e.Op < configtree.Delete {
		return nil // It is in the path.
	}
	if n.keys != nil {
		if e.Value, err = r.keysOf(el, n, path); err != nil {
			return err
		}
		path = append(path, n.stepTo(e.Value))
	}
	if e.Where, e.Anchor, problem = r.placeOf(el, n, given); problem != nil {
		return problem.at(path)
	}
	e.Path = path
	switch {
	case e.Op >= configtree.Delete:
		e.Value = nil
	case operation == None:
		if n.kind == list || n.presence {
			e.Existing = len(path)
			r.edits = append(r.edits, configtree.Edit{Op: configtree.Merge, Path: path, Value: e.Value, Existing: e.Existing})
		}
		if n.valueType != nil {
			return nil
		}
		return r.editChildren(el, n, path, None, e.Existing)
	case n.valueType != nil || !marked(el):
		e.Value, err = r.value(el, n, slices.Clip(path))
	default:
		if n.kind == list || n.presence || e.Op != configtree.Merge {
			r.edits = append(r.edits, e)
		}
		return r.editChildren(el, n, path, Merge, existing)
	}
	r.edits = append(r.edits, e)
	return err
}

// keysOf returns an item with nothing but its keys.
func (r *xmlReader) keysOf(el *etree.Element, n *node, path configtree.Path) (*configtree.Node, error) {
	if n.kind == leafList {
		return r.value(el, n, path)
	}
	keys := make([]configtree.Member, len(n.keys))
	for child := range el.ChildElementsSeq() {
		i := slices.Index(n.keys, child.Tag)
		if i < 0 || child.NamespaceURI() != n.module.Namespace {
			continue
		}
		if keys[i].Value != nil {
			return nil, givenTwice(child.Tag).at(under(path, child.Tag))
		}
		value, err := r.value(child, n.key(i), under(path, child.Tag))
		if err != nil {
			return nil, err
		}
		keys[i] = configtree.Member{Name: child.Tag, Value: value}
	}
	if i := slices.IndexFunc(keys, func(key configtree.Member) bool { return key.Value == nil }); i >= 0 {
		return nil, missingKey(n.keys[i]).at(path)
	}
	return configtree.NewMap(keys...), nil
}

// placeOf reads the attributes of RFC 7950, sections 7.7.9 and 7.8.6.
func (r *xmlReader) placeOf(el *etree.Element, n *node, given attributes) (where configtree.Where, anchor configtree.Step, _ *problem) {
	insert, placed := given["insert"]
	i := slices.Index([]string{"first", "last", "before", "after"}, insert)
	switch where = configtree.Where(i + 1); {
	case !placed:
		return where, anchor, nil
	case !n.userOrdered:
		return where, anchor, notOrdered(n)
	case i < 0:
		return where, anchor, attributeProblem(badAttribute, el, "insert", quote(insert)+" is not first, last, before or after")
	case where < configtree.Before:
		return where, anchor, nil
	}
	attribute := "key"
	if n.kind == leafList {
		attribute = "value"
	}
	text, ok := given[attribute]
	if !ok {
		return where, anchor, attributeProblem(missingAttribute, el, attribute, "insert "+insert+" needs the attribute "+attribute)
	}
	values := map[string]string{configtree.Self: text}
	if n.kind == list {
		values = keyPredicates(text)
	}
	for i, name := range n.keys {
		written, ok := values[name]
		value, problem := n.key(i).valueType.parse(r.inXML(written, el))
		if !ok || problem != nil || len(values) != len(n.keys) {
			return where, anchor, attributeProblem(badAttribute, el, attribute, quote(text)+" does not name an item of "+n.name)
		}
		anchor.Keys = append(anchor.Keys, configtree.Key{Name: name, Value: value.Text()})
	}
	return where, anchor, nil
}

// keyPredicates reads text such as [ex:name='a'][ex:port="80"] by local name; nil if it is not that.
func keyPredicates(text string) map[string]string {
	values := map[string]string{}
	for text = strings.TrimSpace(text); text != ""; {
		name, rest, _ := strings.Cut(text, "=")
		name, opened := strings.CutPrefix(name, "[")
		if rest = strings.TrimSpace(rest); !opened || rest == "" || rest[0] != '\'' && rest[0] != '"' {
			return nil
		}
		value, rest, _ := strings.Cut(rest[1:], rest[:1])
		rest, closed := strings.CutPrefix(strings.TrimSpace(rest), "]")
		if !closed {
			return nil
		}
		_, name = configtree.SplitName(strings.TrimSpace(name), "")
		values[name], text = value, strings.TrimSpace(rest)
	}
	return values
}

func checkNoText(el *etree.Element, path configtree.Path) error {
	if text := strings.Trim(textOf(el), xmlSpace); text != "" {
		return problemf(badElement, "it holds elements, not the text %s", quote(text)).about(el.Tag).at(path)
	}
	return nil
}

// value reads a container, a leaf or one item, with no operations below it.
func (r *xmlReader) value(el *etree.Element, n *node, path configtree.Path) (*configtree.Node, error) {
	if n.valueType != nil {
		for child := range el.ChildElementsSeq() {
			return nil, problemf(unknownElement, "it is a leaf, and cannot hold <%s>", child.Tag).about(child.Tag).at(path)
		}
		value, problem := n.valueType.parse(r.inXML(textOf(el), el))
		if problem != nil {
			return nil, problem.at(path)
		}
		return value, nil
	}
	if err := checkNoText(el, path); err != nil {
		return nil, err
	}
	var order []*node
	values := map[*node][]*configtree.Node{}
	for child := range el.ChildElementsSeq() {
		if n == r.root && isFreeTop(child) {
			continue
		}
		m, err := r.nodeOf(child, n, path)
		if err != nil {
			return nil, err
		}
		value, err := r.memberValue(child, m, under(path, m.member))
		if err != nil {
			return nil, err
		}
		if values[m] = append(values[m], value); len(values[m]) == 1 {
			order = append(order, m)
		} else if m.keys == nil {
			return nil, givenTwice(m.name).at(under(path, m.member))
		}
	}
	members := make([]configtree.Member, len(order))
	for i, m := range order {
		if members[i] = (configtree.Member{Name: m.member, Value: values[m][0]}); m.keys != nil {
			var err error
			if members[i].Value, err = keyedList(m, values[m], under(path, m.member)); err != nil {
				return nil, err
			}
		}
	}
	return configtree.NewMap(members...), nil
}

func (r *xmlReader) memberValue(el *etree.Element, n *node, path configtree.Path) (*configtree.Node, error) {
	if _, problem := attributesOf(el); problem != nil {
		return nil, problem.at(path)
	}
	if n.kind == list {
		keys, err := r.keysOf(el, n, path)
		if err != nil {
			return nil, err
		}
		path = append(path, n.stepTo(keys))
	}
	return r.value(el, n, path)
}
