package configtree

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/internal/limits"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t failer, text string) *Node {
	t.Helper()
	n, err := ParseJSON([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return n
}

func path(t failer, text string) Path {
	t.Helper()
	p, err := ParsePath(text)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return p
}

// edits reads "OP PATH [JSON]; ...".
func edits(t failer, script string) (list []Edit) {
	t.Helper()
	ops := map[string]Op{"merge": Merge, "replace": Replace, "create": Create, "delete": Delete, "remove": Remove}
	for line := range strings.SplitSeq(script, "; ") {
		words := strings.SplitN(line, " ", 3)
		edit := Edit{Op: ops[words[0]], Path: path(t, words[1])}
		if len(words) == 3 {
			edit.Value = parse(t, words[2])
		}
		list = append(list, edit)
	}
	return list
}

func apply(t failer, root *Node, list ...Edit) *Node {
	t.Helper()
	root, err := Apply(root, list...)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return root
}

func TestValuesComeBackAsTheyWentIn(t *testing.T) {
	for _, text := range []string{
		`{"":{},"a.b":[],"a/b":null,"~":[[],{},null]}`,
		`[123456789012345678901234567890,1.10,-0,1E+400,0.1e-7]`,
		`["<&>","日本語 🚀","\"\\\n\t\u0000\u001b\u007f\u009b","�"]`,
	} {
		tree := parse(t, " \r\n"+text+"\n")
		restored, err := DecodePatch(AppendPatch(nil, nil, tree), nil)
		if err != nil || string(restored.JSON()) != text {
			t.Errorf("%s came back as %s, %v", text, restored.JSON(), err)
		}
	}
	if got := parse(t, `"\ud83d\ude80\\ud800"`).Text(); got != `🚀\ud800` {
		t.Errorf("a surrogate pair and an escaped backslash became %q", got)
	}
}

func TestBadJSONIsRefusedWithItsPosition(t *testing.T) {
	deep := strings.Repeat("[", limits.ConfigDepth+2)
	for text, want := range map[string]string{
		"":                                    "line 1, column 1: not valid JSON",
		"{\n \"é\": 1,\n \"\\u00e9\": 2}":     `line 3, column 2: duplicate key "é"`,
		"{\"é\": 1,}":                         "line 1, column 9: not valid JSON",
		`{"a": 1} 2`:                          "line 1, column 10: not valid JSON",
		`["\ud800"]`:                          "line 1, column 3: half of a",
		`["\udc00\ud800"]`:                    "line 1, column 3: half of a",
		"[\"\xff\"]":                          "line 1, column 2: this string is not UTF-8",
		deep + strings.Repeat("]", len(deep)): fmt.Sprintf("line 1, column %d: nested more than", len(deep)),
	} {
		if _, err := ParseJSON([]byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %s", text, err, want)
		}
	}
}

func TestPaths(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "/",
		"web/replicas/":         "/web/replicas",
		"/a~1b/~0/~2x]/~_/a~b":  "/a~1b/~0/~2x]/~_/a~0b",
		"/if[name=Gi0/1]/mtu":   "/if[name=Gi0/1]/mtu",
		`/r[a='x]'][b="y"][c=]`: `/r[a="x]"][b=y][c=]`,
		"/[.=1]/[.=2]":          "/[.=1]/[.=2]",
		"/a//b":                 "two slashes",
		"/a[0]":                 "by position as in /users/0",
		"/a[k=1":                "not closed",
		"/a[k=1]b":              "a / must follow",
		"/a[k=1][k=2]":          "given twice",
		"/\xff":                 "UTF-8",
	} {
		p, err := ParsePath(text)
		if err == nil && p.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %s, %v; want %s", text, p, err, want)
		}
	}
}

func TestEdits(t *testing.T) {
	const users = `merge /u[id=b] {"n":1}; merge /u[id=a]/n 2`
	for _, c := range []struct{ tree, script, want string }{
		{`{"a":{"x":1,"l":[1,2]}}`, `merge / {"a":{"y":null,"l":[3]}}`, `{"a":{"l":[3],"x":1,"y":null}}`},
		{`{"a":{"x":1}}`, `replace /a {"y":2}`, `{"a":{"y":2}}`},
		{`{}`, `create /a/0/b 1; create /l/- 1; create /l/1 2`, `{"a":{"0":{"b":1}},"l":[1,2]}`},
		{`{"a":null}`, `create /a 1`, `cannot change /a: it already exists`},
		{`{"a":1}`, `delete /b/c`, `cannot change /b/c: it does not exist`},
		{`{"a":1}`, `remove /b/c; remove /a/b; remove /u[id=1]/x`, `{"a":1}`},
		{`{"a":{"b":1},"l":[1,2,3]}`, `delete /a/b; delete /l/1`, `{"a":{},"l":[1,3]}`},
		{`{"a":1}`, `delete /`, `{}`},
		{`{"a":1}`, `replace / 1`, `the top of a store is a map or a list`},
		{`{"a":1}`, `replace /a/b 2`, `cannot change /a/b: its parent is a number`},
		{`{"l":[1]}`, `replace /l/2 2`, `its list has 1 items`},
		{`{"l":[1]}`, `replace /l/01 2`, `give a position`},
		{`{"l":[{"id":1},{"id":2}]}`, `merge /l[id=2]/x 0; replace /l[id=1] {"y":0}`, `{"l":[{"id":1,"y":0},{"id":2,"x":0}]}`},
		{`{"l":[{"id":1},{"id":1}]}`, `delete /l[id=1]`, `items 0 and 1 both match`},
		{`{}`, users, `{"u":[{"id":"b","n":1},{"id":"a","n":2}]}`},
		{`{}`, users + `; delete /u[id=b]; create /u[id=b] {}`, `{"u":[{"id":"a","n":2},{"id":"b"}]}`},
		{`{}`, users + `; replace /u[id=b]/id "c"`, `changes the key`},
		{`{}`, users + `; replace /u/0/id "c"; merge /u[id=c]/n 3`, `{"u":[{"id":"c","n":3},{"id":"a","n":2}]}`},
		{`{}`, users + `; create /u/- {"id":"a"}`, `already has an item [id=a]`},
		{`{}`, users + `; create /u/- {}`, `needs the key id`},
		{`{}`, `create /dns[.=b] "b"; merge /dns[.=a] "a"; merge /dns[.=b] "b"`, `{"dns":["b","a"]}`},
		{`{}`, "merge " + strings.Repeat("/a", limits.ConfigDepth) + " [1]", `nests at most`},
	} {
		tree := parse(t, c.tree)
		got, err := Apply(tree, edits(t, c.script)...)
		if err == nil && string(got.JSON()) != c.want {
			t.Errorf("%s on %s gave %s, want %s", c.script, c.tree, got.JSON(), c.want)
		} else if err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s on %s: %v, want %s", c.script, c.tree, err, c.want)
		}
		if !Equal(tree, parse(t, c.tree)) {
			t.Errorf("%s changed the tree that it was given", c.script)
		}
	}
}

func TestKeyedListsMergeByKeyAndSurviveJSON(t *testing.T) {
	tree := apply(t, NewMap(), edits(t, `merge /if[name=b]/ip[a=1][p=8] {}; merge /if[name=a]/mtu 1`)...)
	if again := apply(t, tree, Edit{Op: Replace, Value: parse(t, string(tree.JSON()))}); again != tree {
		t.Errorf("writing back the JSON of a tree changed it: %v", Describe(tree, again, nil))
	}
	more := apply(t, NewMap(), edits(t, `merge /if[name=c]/mtu 3; merge /if[name=b]/ip[a=1][p=8]/up true`)...)
	var got []string
	for _, change := range Describe(tree, apply(t, tree, Edit{Op: Merge, Value: more}), nil) {
		got = append(got, change.Path)
	}
	if want := "/if[name=b]/ip[a=1][p=8]/up /if[name=c]"; strings.Join(got, " ") != want {
		t.Errorf("the merge changed %v, want %s", got, want)
	}
}

func TestPlacingItems(t *testing.T) {
	tree := apply(t, NewMap(), edits(t, `create /l[.=a] "a"; create /l[.=z] "z"`)...)
	put := func(item string, where Where, anchor string) Edit {
		return Edit{Path: path(t, "/l[.="+item+"]"), Value: NewScalar(String, item), Where: where, Anchor: Step{Keys: []Key{{Self, anchor}}}}
	}
	moved := apply(t, tree, put("m", After, "a"), put("z", First, ""), put("a", After, "m"), put("m", Before, "m"), put("z", Last, ""))
	if got := string(moved.JSON()); got != `{"l":["m","a","z"]}` {
		t.Errorf("got %s", got)
	}
	if _, err := Apply(tree, put("m", Before, "gone")); !errors.Is(err, ErrNoAnchor) {
		t.Errorf("got %v", err)
	}
	// Far more at one place than there are ranks between two neighbours.
	const count = 2000
	for i := range count {
		tree = apply(t, tree, put(fmt.Sprint(i), After, "a"))
	}
	list := tree.Member("l")
	for i := range count {
		if position, _, _ := list.selectItem([]Key{{Self, fmt.Sprint(i)}}); position != count-i {
			t.Fatalf("item %d is at %d", i, position)
		}
	}
}

func TestNamespaces(t *testing.T) {
	for name, want := range map[string]string{"ietf-ip:ipv4": "ietf-ip ipv4", "ipv4": "parent ipv4"} {
		module, local := SplitName(name, "parent")
		if module+" "+local != want || JoinName(module, local, "parent") != name {
			t.Errorf("%s is %s in %s", name, local, module)
		}
	}
}

func TestDiffOfListsNamesOnlyWhatChanged(t *testing.T) {
	for after, want := range map[string]string{
		`[0,1,2,3,4,5]`:   `+/0`,
		`[1,2,8,9,3,4,5]`: `+/2 +/3`,
		`[1,4,5]`:         `-/1 -/1`,
		`[9,2,3,4,5,6]`:   `~/0 +/5`,
		`[2,3,4,5,6]`:     `-/0 +/4`,
	} {
		var got []string
		for c := range Diff(parse(t, `[1,2,3,4,5]`), parse(t, after)) {
			sign := map[bool]string{true: "+", false: "~"}[c.Before == nil]
			if c.After == nil {
				sign = "-"
			}
			got = append(got, sign+c.Path.String())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("to %s: got %v, want %s", after, got, want)
		}
	}
}

func TestRebase(t *testing.T) {
	base := apply(t, parse(t, `{"a":{"x":1,"y":1},"l":[{"id":1,"v":0},{"id":2,"v":0},{"id":3,"v":0}]}`), edits(t, `merge /k[id=1]/v 0; merge /k[id=2]/v 0`)...)
	for _, c := range []struct{ meanwhile, waiting, conflicts string }{
		{`replace /a/x 2`, `replace /a/y 3`, ``},
		{`replace /a/x 2`, `merge / {"a":{"y":3}}`, ``},
		{`replace /a/x 2`, `replace /a/x 2`, ``},
		{`replace /a/x 2`, `replace /a/x 3`, `/a/x`},
		{`replace /a/x 2`, `replace /a/x 1`, `/a/x`},
		{`replace /a/x 2`, `delete /a`, `/a`},
		{`create /a/z 2`, `replace /a {"x":1,"y":3}`, `/a/z`},
		{`create /n/x 1`, `create /n/y 1`, ``},
		{`create /n 1`, `create /n 1`, `/n`},
		{`delete /a`, `replace /a/z 1`, `/a`},
		{`delete /a`, `merge / {"a":{"z":1}}`, `/a`},
		{`delete /a/x`, `delete /a/x; replace /a/y 2; replace /a/x/z 1`, `/a/x`},
		{`delete /a/x`, `remove /a/x`, ``},
		{`replace /a 1`, `replace /a/x 2`, `/a/x`},
		{`merge /a {"x":2,"y":2}`, `merge /a {"x":3,"y":3}`, `/a/x /a/y`},
		{`create /l/- 1`, `create /l/- 2`, ``},
		{`delete /l/0`, `replace /l/1/v 1`, `/l`},
		{`delete /l/2`, `replace /l/1/v 1`, ``},
		{`delete /l/0`, `replace /l[id=2]/v 1`, ``},
		{`delete /l/2`, `replace /l [{"id":1,"v":0},{"id":2,"v":0},{"id":3,"v":0},4]`, `/l`},
		{`delete /k[id=1]`, `replace /k[id=2]/v 1`, ``},
		{`delete /k[id=1]`, `replace /k/0/v 1`, `/k`},
		{`delete /k[id=1]`, `replace /k[id=1]/w 1`, `/k[id=1]`},
	} {
		latest, waiting := apply(t, base, edits(t, c.meanwhile)...), edits(t, c.waiting)
		result, conflicts := Rebase(base, latest, waiting)
		if got := strings.Trim(fmt.Sprint(conflicts), "[]"); got != strings.Trim(c.conflicts, "]") {
			t.Errorf("%s after %s conflicts at %v, want %q", c.waiting, c.meanwhile, conflicts, c.conflicts)
		} else if conflicts == nil && !Equal(result, apply(t, latest, waiting...)) {
			t.Errorf("%s after %s gave %s", c.waiting, c.meanwhile, result.JSON())
		}
	}
}
