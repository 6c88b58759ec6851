package configtree

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

var (
	names  = rapid.SampledFrom([]string{"a", "b", "c", "", "0", "-", "x/y", "~1", "[k=v]", "é"})
	scalar = rapid.Custom(func(t *rapid.T) *Node {
		return parse(t, rapid.SampledFrom([]string{"0", "1", "1.0", `"1"`, `"]'"`, "null", "true"}).Draw(t, "scalar"))
	})
)

func drawTree(t *rapid.T, depth int) *Node {
	kind := rapid.IntRange(0, 3).Draw(t, "kind")
	if depth == 0 || kind == 0 {
		return scalar.Draw(t, "leaf")
	}
	members := map[string]*Node{}
	var items []*Node
	for _, name := range rapid.SliceOfNDistinct(names, 0, 5, rapid.ID).Draw(t, "names") {
		child := drawTree(t, depth-1)
		if members[name] = child; kind == 3 {
			child = NewMap(Member{"id", NewScalar(String, name)}, Member{"v", child})
		}
		items = append(items, child)
	}
	switch kind {
	case 1:
		var list []Member
		for name, child := range members {
			list = append(list, Member{name, child})
		}
		return NewMap(list...)
	case 2:
		return NewList(items...)
	}
	list, _ := NewKeyedList([]string{"id"}, items...)
	return list
}

// drawEdit mostly follows the tree, so that most edits apply.
func drawEdit(t *rapid.T, n *Node) Edit {
	e := Edit{Op: Op(rapid.IntRange(0, 4).Draw(t, "op"))}
	for range rapid.IntRange(0, 4).Draw(t, "steps") {
		step := Step{Name: names.Draw(t, "name")}
		if n != nil && n.keyed != nil && rapid.Bool().Draw(t, "by key") {
			step = Step{Keys: []Key{{"id", step.Name}}}
		} else if n != nil && n.kind == List {
			step = positionStep(rapid.IntRange(0, n.Len()).Draw(t, "position"))
		}
		if e.Where = InPlace; n != nil && n.kind == List {
			e.Where, e.Anchor = Where(rapid.IntRange(0, 4).Draw(t, "where")), positionStep(rapid.IntRange(0, 3).Draw(t, "anchor"))
		}
		e.Path, n = append(e.Path, step), n.Get(Path{step})
	}
	if e.Op < Delete {
		e.Value = drawTree(t, 2)
	}
	return e
}

// unshared returns an equal tree that shares nothing with n, as a restored replica might have.
func unshared(t failer, n *Node) *Node {
	restored, err := DecodePatch(AppendPatch(nil, nil, n), nil)
	if err != nil || !Equal(restored, n) || restored.Size() != n.Size() {
		t.Fatalf("%s did not survive its binary form: %v", n.JSON(), err)
	}
	return restored
}

// checkDiff holds Diff to its contract, in binary and through the API.
func checkDiff(t failer, before, after *Node) {
	patch := AppendPatch(nil, before, after)
	if !bytes.Equal(patch, AppendPatch(nil, unshared(t, before), unshared(t, after))) {
		t.Fatalf("the difference of %s and %s depends on what they share", before.JSON(), after.JSON())
	}
	if got, err := DecodePatch(patch, before); err != nil || !Equal(got, after) {
		t.Fatalf("patching %s did not give %s: %v", before.JSON(), after.JSON(), err)
	}
	if (Cost(before, after) == 0) != Equal(before, after) {
		t.Fatalf("the cost between %s and %s is %d", before.JSON(), after.JSON(), Cost(before, after))
	}
	followed, err := Follow(parse(t, string(before.JSON())), nil, Describe(before, after, nil))
	if err != nil || !bytes.Equal(followed.JSON(), after.JSON()) {
		t.Fatalf("a watcher of %s did not get to %s: %v", before.JSON(), after.JSON(), err)
	}
}

// An edit that waited either conflicts, or does what it would have done had it just arrived.
func TestRebaseOntoAnyTree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := NewMap(Member{"a", drawTree(t, 3)}, Member{"b", drawTree(t, 3)})
		latest, err := Apply(base, drawEdit(t, base))
		if err != nil {
			latest = NewMap(Member{"a", drawTree(t, 3)}, Member{"b", drawTree(t, 3)})
		}
		waiting := []Edit{drawEdit(t, base), drawEdit(t, base)}
		result, conflicts := Rebase(base, latest, waiting)
		if _, others := Rebase(unshared(t, base), unshared(t, latest), waiting); fmt.Sprint(conflicts) != fmt.Sprint(others) {
			t.Fatalf("replicas find the conflicts %v and %v", conflicts, others)
		}
		if conflicts == nil && !Equal(result, apply(t, latest, waiting...)) {
			t.Fatalf("got %s", result.JSON())
		}
	})
}

func TestAnyTwoTreesDiff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkDiff(t, drawTree(t, 3), drawTree(t, 3)) })
}

func TestEditsDoWhatTheySayOnEveryReplica(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := NewMap(Member{"a", drawTree(t, 3)}, Member{"b", drawTree(t, 3)})
		tree := first
		for range 10 {
			edit := drawEdit(t, tree)
			if again := path(t, edit.Path.String()); again.String() != edit.Path.String() || tree.Get(again) != tree.Get(edit.Path) {
				t.Fatalf("the path %s reads back as %s", edit.Path, again)
			}
			logged, err := DecodeEdits(AppendEdits(nil, edit))
			if err != nil {
				t.Fatal(err)
			}
			next, err := Apply(tree, edit)
			replica, replicaErr := Apply(unshared(t, tree), logged...)
			if (err == nil) != (replicaErr == nil) || !Equal(next, replica) {
				t.Fatalf("replicas disagree on %+v: %v, %v", edit, err, replicaErr)
			}
			if err != nil {
				continue
			}
			if rebased, conflicts := Rebase(unshared(t, tree), tree, logged); !Equal(rebased, next) {
				t.Fatalf("%+v conflicts at %v with no change", edit, conflicts)
			}
			named := !slices.ContainsFunc(edit.Path, func(s Step) bool { return s.Keys != nil || s.Name == Append })
			if edit.Op == Replace && edit.Where == InPlace && named && !bytes.Equal(next.Get(edit.Path).JSON(), edit.Value.JSON()) {
				t.Fatalf("%s is not %s in %s", edit.Path, edit.Value.JSON(), next.JSON())
			}
			checkDiff(t, tree, next)
			tree = next
		}
		checkDiff(t, first, tree)
	})
}

// The containers are several pages deep here, which those of drawTree are not.
func TestLargeContainersMatchGosOwn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, items := map[string]int{}, []int{}
		for i := range rapid.SampledFrom([]int{0, 17, 300}).Draw(t, "size") {
			members[strconv.Itoa(i)], items = i, append(items, i)
		}
		model := func() []byte {
			data, _ := json.Marshal(map[string]any{"keyed": items, "list": items, "map": members})
			return data
		}
		tree := parse(t, string(model()))
		keyed, _ := NewKeyedList([]string{Self}, slices.Collect(tree.Member("list").Items())...)
		tree = apply(t, tree, Edit{Op: Replace, Path: path(t, "/keyed"), Value: keyed})
		first := tree
		for fresh := range rapid.IntRange(1, 40).Draw(t, "edits") {
			at, run := rapid.IntRange(0, len(items)).Draw(t, "at"), rapid.SampledFrom([]int{1, 1, 20}).Draw(t, "run")
			grow := rapid.Bool().Draw(t, "grow")
			for n := 1000 + 20*fresh; run > 0 && (grow || at < len(items)); n, run = n+1, run-1 {
				edit := Edit{Op: Create, Value: NewScalar(Number, strconv.Itoa(n)), Where: Before, Anchor: positionStep(at)}
				step := Step{Name: Append}
				if at == len(items) {
					edit.Where = Last
				}
				if grow {
					members[strconv.Itoa(n)], items = n, slices.Insert(items, at, n)
				} else {
					n, edit, step = items[at], Edit{Op: Delete}, positionStep(at)
					delete(members, strconv.Itoa(n))
					items = slices.Delete(items, at, at+1)
				}
				inList, inKeyed := edit, edit
				inList.Path, inKeyed.Path = Path{{Name: "list"}, step}, path(t, "/keyed[.="+strconv.Itoa(n)+"]")
				tree = apply(t, tree, inList, inKeyed, Edit{Op: edit.Op, Path: path(t, "/map/"+strconv.Itoa(n)), Value: edit.Value})
			}
		}
		if !bytes.Equal(tree.JSON(), model()) {
			t.Fatalf("got %s, want %s", tree.JSON(), model())
		}
		for name := range maps.Keys(members) {
			if tree.Member("map").Member(name).Text() != name {
				t.Fatalf("the member %s is lost", name)
			}
		}
		checkDiff(t, first, tree)
	})
}

func TestSplitEditsAddUpToTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plain := func() *Node { return parse(t, string(NewMap(Member{"a", drawTree(t, 3)}).JSON())) }
		tree, edit := plain(), Edit{Op: Op(rapid.IntRange(0, 1).Draw(t, "op")), Value: plain()}
		pieces, err := RequestEdits(Split([]Edit{edit}, rapid.IntRange(0, 6000).Draw(t, "bytes")))
		if err != nil || !Equal(apply(t, tree, pieces...), apply(t, tree, edit)) {
			t.Fatalf("%d pieces of %s differ from the whole: %v", len(pieces), edit.Value.JSON(), err)
		}
	})
}

func FuzzInput(f *testing.F) {
	f.Add([]byte(`{"a":[1,"\ud83d\ude80",{"k":null}]}`), `/a[k="v"]/~1`)
	f.Add(AppendEdits(nil, edits(f, `merge /a[k=v]/b {"c":[1]}`)...), "/a/-")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		tree := parse(t, `{"a":[{"k":"v"}]}`)
		if list, err := DecodeEdits(data); err == nil {
			_, _ = Apply(tree, list...)
		}
		_, _ = DecodePatch(data, tree)
		at, pathErr := ParsePath(text)
		value, err := ParseJSON(data)
		if err != nil || pathErr != nil {
			return
		}
		if !Equal(parse(t, string(value.JSON())), value) || path(t, at.String()).String() != at.String() {
			t.Fatalf("%s or %s does not read back", value.JSON(), at)
		}
		if next, err := Apply(tree, Edit{Path: at, Value: value}); err == nil {
			checkDiff(t, tree, next)
		}
	})
}

func FuzzPath(f *testing.F) {
	for _, text := range []string{"/", "a/0/-/", `/a[k="v]"][n='1']/~1~_~2`, "/[.=x]/[a=]"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParsePath(text)
		if err != nil {
			return
		}
		same := func(a, b Step) bool { return a.Name == b.Name && slices.Equal(a.Keys, b.Keys) }
		if again := path(t, parsed.String()); !slices.EqualFunc(parsed, again, same) {
			t.Fatalf("%q is %#v, but its text %q is %#v", text, parsed, parsed.String(), again)
		}
	})
}
