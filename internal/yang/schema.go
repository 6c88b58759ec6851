// Package yang holds the trees of a configuration store to YANG modules (RFC 7950), and reads and
// writes them as XML.
//
// A modelled tree is always in the canonical form of RFC 7951, with its lists keyed. An edit gets
// there in three steps: Conform checks and canonicalises what it carries, Settle takes out of the
// edited tree what the edit displaced, and Validate checks the constraints that span nodes. Members
// at the top of a store that belong to no module are left as they are.
//
// goyang turns text into statements. Their meaning is worked out here, because its own resolver
// drops refinements, inverted patterns and some augments without a word.
package yang

import (
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

// Schema is a set of compiled modules. It is safe for concurrent use.
type Schema struct {
	root        *node
	modules     map[string]*module
	byNamespace map[string]*module
	described   []*api.SchemaModule
}

// Modules describes the modules and submodules, by name. The result must not be changed.
func (s *Schema) Modules() []*api.SchemaModule { return s.described }

type module struct {
	*api.SchemaModule
	// definitions are the named statements at the top of the module and its submodules.
	definitions map[definition]*statement
	identities  map[string]*identity
}

type definition struct{ keyword, name string }

type identity struct {
	// name is module:name.
	name  string
	bases []*identity
}

func (i *identity) derivesFrom(base *identity) bool { return slices.Contains(i.bases, base) }

type nodeKind uint8

const (
	container nodeKind = iota
	list
	leaf
	leafList
	choice
	branch // a case of a choice
	opaque // anydata or anyxml
	operation
)

// node is one node of the schema tree.
type node struct {
	kind     nodeKind
	name     string
	module   *module
	parent   *node
	children []*node
	defined  *statement
	// properties are the substatements that hold once refinements and deviations are made.
	properties []*statement
	// inherited are the conditions of the uses and augments that put the node here.
	inherited []*statement
	// off marks a node that a feature or a deviation takes out.
	off bool
	// resolving is set once work on its type has begun.
	resolving bool
	depth     int

	config, presence, mandatory, userOrdered bool
	minElements, maxElements                 int
	keys                                     []string
	uniques                                  [][]*node
	valueType                                *valueType
	defaults                                 []*configtree.Node
	defaultCase                              *node
	musts, whens                             []*condition

	// member is the name in JSON, and index the place among the members of holder, the nearest
	// container or list above.
	member string
	holder *node
	index  int
	// members are the data nodes just below, through any choices, keys first.
	members  []*node
	byMember map[string]*node

	// Whether, at or below the node, there is a when; there is any expression, which may read other
	// parts of the tree; and there is something to check even if the node is absent.
	conditional, reaches, demands bool
}

// condition is a must or a when.
type condition struct {
	*expression
	// onHolder makes the parent the context node, as for the when of a uses, augment, choice or case.
	onHolder bool
}

func (n *node) isData() bool { return n.kind <= leafList }

func (n *node) isKey() bool { return n.holder.kind == list && n.index < len(n.holder.keys) }

// child returns the data node just below n that has a name.
func (n *node) child(m *module, name string) *node {
	if m == n.module {
		return n.byMember[name]
	}
	return n.byMember[m.Name+":"+name]
}

// stepTo returns the step that selects an item of a list or leaf-list.
func (n *node) stepTo(item *configtree.Node) configtree.Step {
	keys := make([]configtree.Key, len(n.keys))
	for i, name := range n.keys {
		value := item
		if n.kind == list {
			value = item.Member(name)
		}
		keys[i] = configtree.Key{Name: name, Value: value.Text()}
	}
	return configtree.Step{Keys: keys}
}

// in returns the node's value in that of its holder, which may be nil.
func (n *node) in(holder *configtree.Node) *configtree.Node {
	if holder == nil {
		return nil
	}
	return holder.Member(n.member)
}

// under may share memory with path, so it is for paths that are used at once.
func under(path configtree.Path, name string) configtree.Path {
	return append(path, configtree.Step{Name: name})
}
