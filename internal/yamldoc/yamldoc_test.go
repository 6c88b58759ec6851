package yamldoc_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

func TestValues(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"spelling", "[1.10, no, 007, 2024-01-02, 1e3, 1_000, .inf, True, ~, '1', !!str 2]", `[1.10,"no","007","2024-01-02",1e3,"1_000",".inf",true,null,"1","2"]`},
		{"numbers JSON lacks", "[+1, .5, -.5, 1., 1.e3, 0x1F, 0o17]", `[1,0.5,-0.5,1.0,1.0e3,31,15]`},
		{"keys stay text", "on: a\n1.10: b\ntrue: <c>", `{"on":"a","1.10":"b","true":"<c>"}`},
		{"Windows", "\ufeffa: |\r\n  x\r\n  y\r\n\r\nb: c  \r\n", `{"a":"x\ny\n","b":"c"}`},
		{"UTF-16", "\xff\xfea\x00:\x00 \x00\xe9\x00", `{"a":"é"}`},
		{"empty", "# nothing\n", `null`},
		{"stray separators", "---\na: 1\n---\n", `{"a":1}`},
		{"merge", "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", `{"a":{"x":1,"y":2},"b":{"y":3,"x":1}}`},
		{"JSON", "\ufeff{\n\t\"a\": [\"\\ud83d\\ude00\\/\", 1.10, null, false], \"<<\": {}\n}", `{"a":["😀/",1.10,null,false],"<<":{}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			n, err := yamldoc.Parse("f", []byte(c.text))
			if err != nil {
				t.Fatal(err)
			}
			if got := string(n.JSON()); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestMistakes(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	chain := "a0: &a0 x\n"
	wide := ""
	for i := 1; i <= limits.DocumentDepth; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
		chain += fmt.Sprintf("a%d: &a%d [*a%d]\n", i, i, i-1)
		wide += fmt.Sprintf("k%d: v\n", i)
	}
	for _, c := range []struct{ text, want string }{
		{"a: 1\nb: 2\na: 3", `f:3:1: duplicate key "a"; it is already on line 1`},
		{wide + "k3: v", `f:201:1: duplicate key "k3"; it is already on line 3`},
		{"{\"é\": 1,\n  \"b\": {\"é\": 1, \"é\": 2}}", `f:2:17: duplicate key "é"`},
		{`["\ufffd", "\ud800"]`, "f:1:12: this string has half"},
		{"a:\n\t- b", "f:2:1: not valid YAML: found character that cannot start any token; indent with spaces"},
		{"a: [x, ${{ item }}]", "put quotes around a value that holds ${{ }}"},
		{"a: echo b: c", `f:1:10: not valid YAML: mapping values are not allowed`},
		{"```yaml\na: 1", "remove the Markdown fence"},
		{"a:\u00a01\nb: 2", "f:1:3: not valid YAML: this is a no-break space"},
		{"// note\n{}", "f:1:1: JSON has no comments"},
		{"a: {{ x }}", "f:1:5: a key must be text"},
		{"a: \"x\nb: 2\n", "on line 1)"},
		{"a: 1\n---\nb: 2", "f:3:1: a second document"},
		{"a: !vault x", "f:1:4: tags are not supported"},
		{"shell: ! test -f x", "f:1:8: tags are not supported"},
		{"password: *hunter2", "f:1:11: not valid YAML: this alias names no anchor"},
		{"a: 1\nb: caf\xe9", "f:2:7: byte 0xE9 is not UTF-8"},
		{"a: &a [*a]", "f:1:8: the alias *a is inside"},
		{"a: {<<: 1}", "f:1:9: << merges a mapping"},
		{bomb, "aliases expand to more than"},
		{chain, "levels deep"},
		{strings.Repeat("[", 300) + strings.Repeat("]", 300), "f:1:202: nested more than 200"},
		{strings.Repeat("- ", 300), "f:1:403: nested more than 200"},
		{strings.Repeat("[", 1e6), "depth"},
		{strings.Repeat(" ", limits.DocumentBytes+1), "f: the file is larger than"},
	} {
		_, err := yamldoc.Parse("f", []byte(c.text))
		var mistake *yamldoc.Error
		if !errors.As(err, &mistake) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestUnknownKeys(t *testing.T) {
	n, err := yamldoc.Parse("f", []byte("tiemout: 1\nRetry: 2\nid: 3\ncolour: 4"))
	if err != nil {
		t.Fatal(err)
	}
	const want = `f:1:1: unknown key "tiemout"; did you mean "timeout"?
f:2:1: unknown key "Retry"; did you mean "retry"?
f:4:1: unknown key "colour"; expected one of id, retry, timeout`
	if got := n.UnknownKeys("id", "retry", "timeout").Error(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
