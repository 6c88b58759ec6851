package yang

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
)

func isFreeTop(el *etree.Element) bool {
	return el.Tag == freeTopName && el.NamespaceURI() == freeNamespace
}

// freeElement is an element of free data in a <config>.
type freeElement struct {
	*etree.Element
	given attributes
	path  configtree.Path
	// was is what the store has in its place, or nil.
	was      *configtree.Node
	children []*etree.Element
}

func readFree(el *etree.Element, path configtree.Path, was *configtree.Node) (freeElement, error) {
	given, problem := attributesOf(el, "operation", "type", "name", "key")
	switch kind, typed := given["type"]; {
	case problem != nil:
	case len(path) > limits.ConfigDepth:
		problem = problemf(resourceDenied, "a store nests at most %d levels deep", limits.ConfigDepth)
	case el.NamespaceURI() != freeNamespace:
		problem = problemf(unknownNamespace, "all that is in <%s> has the namespace %s", freeTopName, freeNamespace).about(el.Tag)
	case typed && !slices.Contains([]string{"string", "json", "list", "map"}, kind):
		problem = attributeProblem(badAttribute, el, "type", quote(kind)+" is not string, json, list or map")
	}
	if problem != nil {
		return freeElement{}, problem.at(path)
	}
	return freeElement{el, given, slices.Clip(path), was, el.ChildElements()}, nil
}

// kind returns Map or List for an element that is one, and otherwise String.
func (f freeElement) kind() configtree.Kind {
	kind, typed := f.given["type"]
	_, keyed := f.given["key"]
	blank := !typed && strings.Trim(textOf(f.Element), xmlSpace) == ""
	allItems := !slices.ContainsFunc(f.children, func(child *etree.Element) bool { return child.Tag != freeItemName })
	switch {
	case kind == "list" || keyed || blank && allItems && f.was != nil && f.was.Kind() == configtree.List:
		return configtree.List
	case kind == "map" || len(f.children) > 0 || blank && (len(f.path) == 0 || f.was != nil && f.was.Kind() == configtree.Map):
		return configtree.Map
	}
	return configtree.String
}

func (f freeElement) keys() []string {
	if keys := strings.Fields(f.given["key"]); len(keys) > 0 || f.was == nil {
		return keys
	}
	return f.was.Keys()
}

// members groups the children of a map by name, in the order in which the names first come.
func (f freeElement) members() (names []string, groups map[string][]*etree.Element, err error) {
	groups = map[string][]*etree.Element{}
	for _, child := range f.children {
		name := child.Tag
		if given := child.SelectAttr("name"); given != nil && given.Space == "" {
			decoded, err := configtree.ParseJSON([]byte(`"` + given.Value + `"`))
			if err != nil {
				return nil, nil, attributeProblem(badAttribute, child, "name", "the name is not spelled as in JSON").at(f.path)
			}
			name = decoded.Text()
		}
		if groups[name] = append(groups[name], child); len(groups[name]) == 1 {
			names = append(names, name)
		}
	}
	return names, groups, nil
}

// member returns the element for a name of a map. One that is repeated is a list.
func (f freeElement) member(name string, group []*etree.Element) (freeElement, error) {
	path, was := under(f.path, name), f.was.Get(under(nil, name))
	if len(group) == 1 {
		return readFree(group[0], path, was)
	}
	return freeElement{etree.NewElement(name), attributes{"type": "list"}, slices.Clip(path), was, group}, nil
}

func (f freeElement) item(position int) (freeElement, error) {
	step := configtree.Step{Name: strconv.Itoa(position)}
	return readFree(f.children[position], append(f.path, step), nil)
}

func (f freeElement) value() (*configtree.Node, error) {
	kind := f.kind()
	if kind == configtree.String {
		return f.scalar()
	}
	if err := checkNoText(f.Element, f.path); err != nil {
		return nil, err
	}
	if kind == configtree.List {
		items := make([]*configtree.Node, len(f.children))
		for i := range items {
			item, err := f.item(i)
			if err == nil {
				items[i], err = item.value()
			}
			if err != nil {
				return nil, err
			}
		}
		return configtree.NewList(items...), nil
	}
	names, groups, err := f.members()
	members := make([]configtree.Member, len(names))
	for i, name := range names {
		member, err := f.member(name, groups[name])
		if members[i].Name = name; err == nil {
			members[i].Value, err = member.value()
		}
		if err != nil {
			return nil, err
		}
	}
	return configtree.NewMap(members...), err
}

func (f freeElement) scalar() (*configtree.Node, error) {
	switch text := textOf(f.Element); {
	case f.given["type"] == "json":
		value, err := configtree.ParseJSON([]byte(text))
		if err != nil {
			return nil, problemf(invalidValue, "%v", err).at(f.path)
		}
		return value, nil
	case f.given["type"] == "string" || f.was != nil && f.was.Kind() == configtree.String:
		return configtree.NewScalar(configtree.String, text), nil
	default:
		return guess(text), nil
	}
}

func (r *xmlReader) freeTopValue(el *etree.Element) (*configtree.Node, error) {
	top, err := readFree(el, nil, r.current)
	if err != nil {
		return nil, err
	}
	return top.value()
}

func (r *xmlReader) editFreeTop(el *etree.Element, inherited Operation) error {
	top, err := readFree(el, nil, r.current)
	if err != nil {
		return err
	}
	operation, problem := top.given.operation(el, inherited)
	if problem != nil {
		return problem.at(nil)
	}
	op, _ := operation.op()
	if op == configtree.Merge {
		return r.editFree(top, inherited, 0)
	}
	// The element stands for the members that are free, not for the whole store.
	free := slices.Collect(Element{schema: r.Schema, value: cmp.Or(r.current, configtree.NewMap()), role: freeTop}.Children())
	switch {
	case op == configtree.Create && free != nil:
		return configtree.Refusal(&configtree.EditError{Err: configtree.ErrExists})
	case op == configtree.Delete && free == nil:
		return configtree.Refusal(&configtree.EditError{Err: configtree.ErrMissing})
	case len(r.modules) == 0:
		r.edits = append(r.edits, configtree.Edit{Op: configtree.Remove})
	default:
		for _, member := range free {
			r.edits = append(r.edits, configtree.Edit{Op: configtree.Remove, Path: under(nil, member.name)})
		}
	}
	if delete(top.given, "operation"); op >= configtree.Delete {
		return nil
	}
	return r.editFree(top, Merge, 0)
}

func (r *xmlReader) editFree(f freeElement, inherited Operation, existing int) (err error) {
	operation, problem := f.given.operation(f.Element, inherited)
	if problem != nil {
		return problem.at(f.path)
	}
	e := configtree.Edit{Path: f.path, Existing: existing}
	e.Op, _ = operation.op()
	kind := f.kind()
	switch byKey := kind == configtree.List && len(f.keys()) > 0; {
	case e.Op >= configtree.Delete:
	case operation == None && kind == configtree.String:
		return nil
	case kind == configtree.Map && (e.Op == configtree.Merge && len(f.children) > 0 || operation == None || marked(f.Element)):
		return r.editFreeMembers(f, e, operation)
	case byKey && (e.Op == configtree.Merge || marked(f.Element)):
		return r.editFreeItems(f, e, operation)
	case marked(f.Element) || slices.ContainsFunc(f.children, func(child *etree.Element) bool { return child.SelectAttr("operation") != nil }):
		return attributeProblem(badAttribute, f.Element, "operation", "a list with no key attribute is edited as a whole").at(f.path)
	case operation == None:
		return nil
	default:
		e.Value, err = f.value()
	}
	r.edits = append(r.edits, e)
	return err
}

// open adds the edit for a map or a list whose content follows in edits of its own, and returns
// what those inherit.
func (r *xmlReader) open(e configtree.Edit, operation Operation, empty *configtree.Node) (Operation, int) {
	if e.Value = empty; e.Op != configtree.Merge {
		r.edits = append(r.edits, e)
	}
	if operation == None {
		return None, len(e.Path)
	}
	return Merge, e.Existing
}

func (r *xmlReader) editFreeMembers(f freeElement, e configtree.Edit, operation Operation) error {
	names, groups, err := f.members()
	if err := cmp.Or(err, checkNoText(f.Element, f.path)); err != nil {
		return err
	}
	inherited, existing := r.open(e, operation, configtree.NewMap())
	for _, name := range names {
		member, err := f.member(name, groups[name])
		if err == nil {
			err = r.editFree(member, inherited, existing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *xmlReader) editFreeItems(f freeElement, e configtree.Edit, operation Operation) error {
	inherited, existing := r.open(e, operation, configtree.NewList())
	for i := range f.children {
		item, err := f.item(i)
		if err != nil {
			return err
		}
		value, err := item.value()
		if err != nil {
			return err
		}
		var step configtree.Step
		for _, name := range f.keys() {
			key := value
			if name != configtree.Self {
				key = value.Member(name)
			}
			if key == nil || !key.IsScalar() {
				return missingKey(name).at(item.path)
			}
			step.Keys = append(step.Keys, configtree.Key{Name: name, Value: key.Text()})
		}
		item.path[len(f.path)], item.was = step, f.was.Get(configtree.Path{step})
		if err := r.editFree(item, inherited, existing); err != nil {
			return err
		}
	}
	return nil
}
