package configtree

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/muster-fleet/muster/internal/limits"
)

// shapes each put all of a tree's leaves under one container, and name the leaf with a number.
var shapes = map[string]struct {
	build func(leaves []*Node) *Node
	path  string
}{
	"map": {path: "/%d", build: func(leaves []*Node) *Node {
		members := make([]Member, len(leaves))
		for i, leaf := range leaves {
			members[i] = Member{leaf.text, leaf}
		}
		return NewMap(members...)
	}},
	"list": {path: "/%d", build: func(leaves []*Node) *Node { return NewList(leaves...) }},
	"keyed": {path: "/[.=%d]", build: func(leaves []*Node) *Node {
		list, _ := NewKeyedList([]string{Self}, leaves...)
		return list
	}},
}

// committer returns a function that does what a commit does: one edit, and its difference.
func committer(tb testing.TB, shape string, size int) func(i int) {
	leaves := make([]*Node, size)
	for i := range leaves {
		leaves[i] = NewScalar(Number, strconv.Itoa(i))
	}
	tree := shapes[shape].build(leaves)
	return func(i int) {
		n := i * 7919 % size
		edit := Edit{Op: Delete, Path: path(tb, fmt.Sprintf(shapes[shape].path, n))}
		if i%2 == 0 {
			edit.Op, edit.Value = Replace, NewScalar(String, strconv.Itoa(n))
		}
		if Cost(tree, apply(tb, tree, edit)) > 2*changeOverhead {
			tb.Fatalf("the edit at %s is more than one change", edit.Path)
		}
	}
}

func TestAnEditAllocatesLittleMoreInAHugeContainer(t *testing.T) {
	allocated := func(edit func(int)) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range 200 {
			edit(i)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for shape := range shapes {
		if small, huge := allocated(committer(t, shape, 1000)), allocated(committer(t, shape, 100_000)); huge > 2*small {
			t.Errorf("%s: edits allocate %d bytes among 1,000 leaves, and %d among 100,000", shape, small, huge)
		}
	}
}

func TestSearchingIsBounded(t *testing.T) {
	tree := NewList(append(slices.Repeat([]*Node{NewScalar(Null, "null")}, limits.ConfigSearchedItems/4-1), parse(t, `{"id":1}`))...)
	search := edits(t, `merge /[id=1]/seen true`)
	apply(t, tree, slices.Repeat(search, 4)...)
	if _, err := Apply(tree, slices.Repeat(search, 5)...); !errors.Is(err, ErrTooBig) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkEdit(b *testing.B) {
	for _, shape := range []string{"map", "list", "keyed"} {
		for _, size := range []int{1000, 1_000_000} {
			b.Run(fmt.Sprint(shape, "/", size), func(b *testing.B) {
				edit := committer(b, shape, size)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					edit(i)
				}
			})
		}
	}
}
