package yang

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/beevik/etree"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/configtree"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func modulesIn(t testing.TB, folder string) (files []*api.SchemaModule) {
	for _, path := range must(filepath.Glob(folder + "/*.yang")) {
		files = append(files, &api.SchemaModule{File: path, Text: string(must(os.ReadFile(path)))})
	}
	if files == nil {
		t.Fatalf("there are no modules in %s", folder)
	}
	return files
}

func shop(t testing.TB) *Schema { return must(Compile(modulesIn(t, "testdata"))) }

// compileBody compiles statements as the module m.
func compileBody(body string) (*Schema, error) {
	return Compile([]*api.SchemaModule{{File: "m.yang", Text: `module m { yang-version 1.1; namespace "urn:m"; prefix m; ` + body + "}"}})
}

func tree(text string) *configtree.Node { return must(configtree.ParseJSON([]byte(text))) }

// verdict is ok, or an error's tag, app-tag and path.
func verdict(err error) string {
	if err == nil {
		return "ok"
	}
	refusal := api.AsError(err)
	if refusal.Violation == nil {
		return refusal.Message
	}
	return oneLine(refusal.Violation.Tag + " " + refusal.Violation.AppTag + " " + refusal.Paths[0])
}

// commit takes edits through the API's form and all that the leader does with them.
func commit(s *Schema, before *configtree.Node, edits []configtree.Edit) (*configtree.Node, error) {
	edits, err := configtree.RequestEdits(configtree.Split(edits, 1<<30))
	if err == nil {
		edits, err = s.Conform(edits)
	}
	if err != nil {
		return nil, err
	}
	after, err := configtree.Apply(before, edits...)
	if err != nil {
		return nil, configtree.Refusal(err)
	}
	if after, err = s.Settle(before, after, edits); err != nil {
		return nil, err
	}
	return after, s.Validate(before, after)
}

// readEdits reads edits such as "replace /a 1; delete /b".
func readEdits(script string) ([]configtree.Edit, error) {
	var requested []*api.ConfigEdit
	for text := range strings.SplitSeq(script, "; ") {
		op, rest, _ := strings.Cut(text, " ")
		path, value, valued := strings.Cut(rest, " ")
		edit := &api.ConfigEdit{Op: api.ConfigEdit_Op(api.ConfigEdit_Op_value[op]), Path: path}
		if requested = append(requested, edit); valued {
			edit.Value = &api.ConfigValue{Json: []byte(value)}
		}
	}
	return configtree.RequestEdits(requested)
}

func commitXML(s *Schema, before *configtree.Node, operation Operation, content string) (*configtree.Node, error) {
	document := etree.NewDocument()
	if err := document.ReadFromString(`<config xmlns:nc="` + netconfNamespace + `" xmlns:y="` + yangNamespace + `">` + content + "</config>"); err != nil {
		return nil, err
	}
	edits, err := s.Edits(document.Root(), operation, before)
	if err != nil {
		return nil, err
	}
	return commit(s, before, edits)
}

func xmlOf(s *Schema, n *configtree.Node) string { return string(s.Root(n).AppendXML(nil)) }

// sample is one document of a file in testdata.
type sample struct{ verdict, json, canonical string }

func samples(file string) (all []sample) {
	for line := range strings.SplitSeq(string(must(os.ReadFile("testdata/"+file))), "\n") {
		if canonical, ok := strings.CutPrefix(line, "  = "); ok {
			all[len(all)-1].canonical = canonical
		} else if verdict, json, ok := strings.Cut(line, "  "); ok {
			all = append(all, sample{verdict, json, json})
		}
	}
	return all
}

// checkSamples wants each verdict, and a valid document to read the same as JSON and as XML.
func checkSamples(t *testing.T, s *Schema, file string) {
	for _, c := range samples(file) {
		got, err := s.Adopt(tree(c.json))
		if verdict(err) != c.verdict {
			t.Errorf("%s\n\tis %s (%v), want %s", c.json, verdict(err), err, c.verdict)
		}
		if err != nil {
			continue
		}
		if want := tree(c.canonical).JSON(); string(got.JSON()) != string(want) {
			t.Errorf("%s\n\tbecame %s, want %s", c.json, got.JSON(), want)
		}
		for _, operation := range []Operation{Merge, Replace} {
			if back, err := commitXML(s, configtree.NewMap(), operation, xmlOf(s, got)); err != nil || !configtree.Equal(back, got) {
				t.Errorf("%s\n\tdoes not come back from %s: %v", c.json, xmlOf(s, got), err)
			}
		}
	}
}
