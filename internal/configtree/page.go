package configtree

import (
	"slices"
	"sort"
	"strings"
)

// pageWidth trades the bytes that an edit copies at each level against levels.
const pageWidth = 16

type entry struct {
	key  string
	node *Node
}

// page is a node of a persistent B+ tree that counts its entries, so it serves
// both as a sequence and, when the entries are in key order, as a map. The nil
// page is empty. Removal drops empty pages but merges none, which keeps the
// height logarithmic in the number of insertions.
type page struct {
	entries []entry // of a leaf
	pages   []*page // of any other page
	first   string  // key of the first entry
	count   int
	bytes   int
}

func leafPage(entries []entry) *page {
	p := &page{entries: entries, first: entries[0].key, count: len(entries)}
	for _, e := range entries {
		p.bytes += e.size()
	}
	return p
}

func innerPage(pages []*page) *page {
	p := &page{pages: pages, first: pages[0].first}
	for _, child := range pages {
		p.count += child.count
		p.bytes += child.bytes
	}
	return p
}

func (e entry) size() int { return len(e.key) + e.node.Size() }

func sortEntries(entries []entry) []entry {
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	return entries
}

// buildPages copies each page's share, so that no page keeps the others' alive.
func buildPages(entries []entry) *page {
	if len(entries) == 0 {
		return nil
	}
	if len(entries) <= pageWidth {
		return leafPage(entries)
	}
	var level []*page
	for chunk := range slices.Chunk(entries, pageWidth) {
		level = append(level, leafPage(slices.Clone(chunk)))
	}
	for len(level) > 1 {
		var above []*page
		for chunk := range slices.Chunk(level, pageWidth) {
			above = append(above, innerPage(slices.Clone(chunk)))
		}
		level = above
	}
	return level[0]
}

func (p *page) len() int {
	if p == nil {
		return 0
	}
	return p.count
}

func (p *page) size() int {
	if p == nil {
		return 0
	}
	return p.bytes
}

func (p *page) each(yield func(entry) bool) bool {
	if p == nil {
		return true
	}
	for _, e := range p.entries {
		if !yield(e) {
			return false
		}
	}
	for _, child := range p.pages {
		if !child.each(yield) {
			return false
		}
	}
	return true
}

// search returns the position that key has or would take, and its node or nil.
func (p *page) search(key string) (int, *Node) {
	if p == nil {
		return 0, nil
	}
	position := 0
	for p.pages != nil {
		i := sort.Search(len(p.pages)-1, func(i int) bool { return p.pages[i+1].first > key })
		for _, skipped := range p.pages[:i] {
			position += skipped.count
		}
		p = p.pages[i]
	}
	i, found := sort.Find(len(p.entries), func(i int) int { return strings.Compare(key, p.entries[i].key) })
	if !found {
		return position + i, nil
	}
	return position + i, p.entries[i].node
}

// descend returns the child page that holds a position, and the position in it.
func (p *page) descend(position int) (child, within int) {
	for child < len(p.pages)-1 && position >= p.pages[child].count {
		position -= p.pages[child].count
		child++
	}
	return child, position
}

// at returns the zero entry for a position past the end.
func (p *page) at(position int) entry {
	if position >= p.len() {
		return entry{}
	}
	for p.pages != nil {
		var child int
		child, position = p.descend(position)
		p = p.pages[child]
	}
	return p.entries[position]
}

func (p *page) set(position int, e entry) *page { return p.splice(position, 1, e) }

func (p *page) insert(position int, e entry) *page { return p.splice(position, 0, e) }

func (p *page) remove(position int) *page { return p.splice(position, 1) }

// splice replaces at most one entry with at most one.
func (p *page) splice(position, drop int, add ...entry) *page {
	if p == nil {
		return leafPage(slices.Clone(add))
	}
	left, right := p.spliceBelow(position, drop, add)
	if right != nil {
		return innerPage([]*page{left, right})
	}
	for left != nil && len(left.pages) == 1 {
		left = left.pages[0]
	}
	return left
}

// spliceBelow returns what takes the place of p: no page, one, or two halves.
func (p *page) spliceBelow(position, drop int, add []entry) (left, right *page) {
	if p.pages == nil {
		return fit(slices.Concat(p.entries[:position], add, p.entries[position+drop:]), leafPage)
	}
	child, within := p.descend(position)
	left, right = p.pages[child].spliceBelow(within, drop, add)
	replacement := make([]*page, 0, 2)
	for _, half := range [...]*page{left, right} {
		if half != nil {
			replacement = append(replacement, half)
		}
	}
	return fit(slices.Concat(p.pages[:child], replacement, p.pages[child+1:]), innerPage)
}

func fit[T entry | *page](items []T, build func([]T) *page) (left, right *page) {
	switch n := len(items); {
	case n == 0:
		return nil, nil
	case n <= pageWidth:
		return build(items), nil
	default:
		return build(slices.Clone(items[:n/2])), build(slices.Clone(items[n/2:]))
	}
}
