package configtree

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Self is the key name by which an item is its own key, as in a YANG leaf-list.
const Self = "."

// rankGap is the room left between the ranks of items that are appended.
const rankGap = 1 << 32

// keying indexes a keyed list. Each item has a rank, which rises along the list
// and is its key among the children, so an identity leads to a rank and a rank
// to a position. Ranks are not content: equal lists may have different ones.
type keying struct {
	names []string
	ranks *page // by identity; each node's text is a rank
}

// NewKeyedList returns a list whose items are told apart by the scalars that
// they hold under the given names. The items keep their order.
func NewKeyedList(names []string, items ...*Node) (*Node, error) {
	children, ranks := make([]entry, len(items)), make([]entry, len(items))
	for i, item := range items {
		id, ok := identity(item, names)
		if !ok {
			return nil, fmt.Errorf("item %d lacks the key %s", i, strings.Join(names, ", "))
		}
		rank := rankKey(math.MaxUint64/2 + uint64(i)*rankGap)
		children[i], ranks[i] = entry{rank, item}, entry{id, NewScalar(String, rank)}
	}
	sortEntries(ranks)
	for i := 1; i < len(ranks); i++ {
		if ranks[i].key == ranks[i-1].key {
			return nil, fmt.Errorf("two items have the same %s", strings.Join(names, ", "))
		}
	}
	return &Node{kind: List, children: buildPages(children), keyed: &keying{names, buildPages(ranks)}}, nil
}

// Keys returns the key names of a keyed list, and nil for any other node.
func (n *Node) Keys() []string {
	if n.keyed == nil {
		return nil
	}
	return n.keyed.names
}

func keyLeaf(item *Node, name string) *Node {
	if name != Self {
		item = item.Member(name)
	}
	if item == nil || !item.IsScalar() {
		return nil
	}
	return item
}

// identity joins an item's keys into one string. It fails if one is missing.
func identity(item *Node, names []string) (id string, ok bool) {
	for _, name := range names {
		leaf := keyLeaf(item, name)
		if leaf == nil {
			return "", false
		}
		id = extendIdentity(id, leaf.text)
	}
	return id, true
}

func extendIdentity(id, value string) string { return id + strconv.Itoa(len(value)) + ":" + value }

// stepTo returns the step that selects an item of a keyed list.
func (k *keying) stepTo(item *Node) Step {
	keys := make([]Key, len(k.names))
	for i, name := range k.names {
		keys[i] = Key{name, keyLeaf(item, name).text}
	}
	return Step{Keys: keys}
}

// identityOf fails unless keys are exactly the list's, in any order.
func (k *keying) identityOf(keys []Key) (id string, ok bool) {
	if k == nil || len(keys) != len(k.names) {
		return "", false
	}
	for _, name := range k.names {
		i := slices.IndexFunc(keys, func(key Key) bool { return key.Name == name })
		if i < 0 {
			return "", false
		}
		id = extendIdentity(id, keys[i].Value)
	}
	return id, true
}

func matches(item *Node, keys []Key) bool {
	return !slices.ContainsFunc(keys, func(key Key) bool {
		leaf := keyLeaf(item, key.Name)
		return leaf == nil || leaf.text != key.Value
	})
}

// lookup returns the position of an item of a keyed list, or the end and nil.
func (n *Node) lookup(id string) (int, *Node) {
	_, rank := n.keyed.ranks.search(id)
	if rank == nil {
		return n.Len(), nil
	}
	return n.children.search(rank.text)
}

// selectItem finds the one item with the given keys, or returns the end and
// nil. Unless the list is keyed by just those, it looks at every item.
func (n *Node) selectItem(keys []Key) (position int, found *Node, err error) {
	if id, ok := n.keyed.identityOf(keys); ok {
		position, found = n.lookup(id)
		return position, found, nil
	}
	position, i := n.Len(), 0
	for item := range n.Items() {
		if matches(item, keys) {
			if found != nil {
				return 0, nil, fmt.Errorf("items %d and %d both match; name one by its position", position, i)
			}
			position, found = i, item
		}
		i++
	}
	return position, found, nil
}

func (n *Node) removeItem(position int) *Node {
	list := n.withChildren(n.children.remove(position))
	if n.keyed != nil {
		id, _ := identity(n.children.at(position).node, n.keyed.names)
		at, _ := n.keyed.ranks.search(id)
		list.keyed = &keying{n.keyed.names, n.keyed.ranks.remove(at)}
	}
	return list
}

func (n *Node) replaceItem(position int, item *Node) (*Node, error) {
	old := n.children.at(position)
	if n.keyed != nil && !matches(item, n.keyed.stepTo(old.node).Keys) {
		return n.removeItem(position).insertItem(position, item)
	}
	return n.withChildren(n.children.set(position, entry{old.key, item})), nil
}

func (n *Node) insertItem(position int, item *Node) (*Node, error) {
	if n.keyed == nil {
		return n.withChildren(n.children.insert(position, entry{node: item})), nil
	}
	names := n.keyed.names
	id, ok := identity(item, names)
	if !ok {
		return nil, fmt.Errorf("every item of this list needs the key %s", strings.Join(names, ", "))
	}
	at, taken := n.keyed.ranks.search(id)
	if taken != nil {
		return nil, fmt.Errorf("this list already has an item %s", Path{n.keyed.stepTo(item)}.String()[1:])
	}
	n, rank := n.freeRank(position)
	ranks := n.keyed.ranks.insert(at, entry{id, NewScalar(String, rank)})
	return &Node{kind: List, children: n.children.insert(position, entry{rank, item}), keyed: &keying{names, ranks}}, nil
}

func rankKey(rank uint64) string { return string(binary.BigEndian.AppendUint64(nil, rank)) }

// ranksAround returns the ranks just outside the positions from to end.
func (n *Node) ranksAround(from, end int) (low, high uint64) {
	low, high = 0, math.MaxUint64
	if from > 0 {
		low = binary.BigEndian.Uint64([]byte(n.children.at(from - 1).key))
	}
	if end < n.Len() {
		high = binary.BigEndian.Uint64([]byte(n.children.at(end).key))
	}
	return low, high
}

// freeRank returns a rank for a new item at position, and the list it fits in.
func (n *Node) freeRank(position int) (*Node, string) {
	low, high := n.ranksAround(position, position)
	switch half := (high - low) / 2; {
	case half == 0:
		return n.spreadRanks(position).freeRank(position)
	case position == n.Len() && position > 0:
		return n, rankKey(low + min(half, rankGap))
	case position == 0 && n.Len() > 0:
		return n, rankKey(high - min(half, rankGap))
	default:
		return n, rankKey(low + half)
	}
}

// spreadRanks spaces out the ranks of the smallest neighbourhood of position
// that is sparse enough. A wider one must be sparser, which keeps the average
// cost of an insertion logarithmic.
func (n *Node) spreadRanks(position int) *Node {
	for reach := 1; ; reach *= 2 {
		from, end := max(0, position-reach), min(n.Len(), position+reach)
		low, high := n.ranksAround(from, end)
		gap := (high - low) / uint64(end-from+1)
		if gap < 2*uint64(reach) {
			continue
		}
		children, ranks := n.children, n.keyed.ranks
		for i := from; i < end; i++ {
			item, rank := children.at(i).node, rankKey(low+gap*uint64(i-from+1))
			id, _ := identity(item, n.keyed.names)
			at, _ := ranks.search(id)
			children, ranks = children.set(i, entry{rank, item}), ranks.set(at, entry{id, NewScalar(String, rank)})
		}
		return &Node{kind: List, children: children, keyed: &keying{n.keyed.names, ranks}}
	}
}
