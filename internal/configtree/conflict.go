package configtree

import (
	"errors"
	"slices"
	"strconv"

	"github.com/muster-fleet/muster/internal/limits"
)

// Rebase applies to latest the edits that were written when the tree was base.
// It returns the result, or else the first limits.ConfigConflictPaths paths
// that conflict: where an edit no longer applies, needs a node that has gone,
// or would overwrite what changed between the two trees. Writing the value that
// is already there is no conflict.
func Rebase(base, latest *Node, edits []Edit) (*Node, []Path) {
	var found conflicts
	var onBase, onLatest editor
	for _, edit := range edits {
		if found.full() {
			break
		}
		next, err := onLatest.run(latest, edit)
		if failure := (*EditError)(nil); errors.As(err, &failure) {
			found.add(failure.Path)
			continue
		}
		if next != latest {
			found.check(edit, base, latest, next)
		}
		if edited, err := onBase.run(base, edit); err == nil {
			base = edited
		}
		latest = next
	}
	if found != nil {
		return nil, found
	}
	return latest, nil
}

type conflicts []Path

func (c *conflicts) full() bool { return len(*c) == limits.ConfigConflictPaths }

func (c *conflicts) add(path Path) {
	if !c.full() && !slices.ContainsFunc(*c, func(known Path) bool { return known.String() == path.String() }) {
		*c = append(*c, path)
	}
}

// check judges one edit, which makes next of latest.
func (c *conflicts) check(edit Edit, base, latest, next *Node) {
	for depth := range edit.Path {
		step := edit.Path[depth : depth+1]
		if base == latest {
			return
		}
		if base != nil && latest == nil || shifted(base, latest, step[0]) {
			c.add(edit.Path[:depth])
			return
		}
		base, latest, next = base.Get(step), latest.Get(step), next.Get(step)
	}
	if edit.Op >= Delete {
		next = nil
	}
	for change := range Diff(latest, next) {
		path := upToPlainList(latest, change.Path)
		if !Equal(base.Get(path), latest.Get(path)) {
			c.add(slices.Concat(edit.Path, path))
		}
		if c.full() {
			return
		}
	}
}

// shifted reports whether step is a position that now names another item.
func shifted(base, latest *Node, step Step) bool {
	position, err := strconv.Atoi(step.Name)
	if err != nil || base == nil || base.kind != List || latest.kind != List {
		return false
	}
	if base.keyed != nil {
		item := base.children.at(position).node
		return item != nil && latest.Get(Path{base.keyed.stepTo(item)}) != latest.children.at(position).node
	}
	for change := range Diff(base, latest) {
		if len(change.Path) == 0 { // The list has become keyed.
			return true
		}
		at, _ := strconv.Atoi(change.Path[0].Name)
		if at > position || len(change.Path) == 1 && (change.Before == nil || change.After == nil) {
			return at <= position
		}
	}
	return false
}

// upToPlainList cuts path at the first list without keys. Such a list is
// replaced as one value, so any change in it counts.
func upToPlainList(n *Node, path Path) Path {
	for depth := range path {
		if n != nil && n.kind == List && n.keyed == nil {
			return path[:depth]
		}
		n = n.Get(path[depth : depth+1])
	}
	return path
}
