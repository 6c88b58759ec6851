package workflow_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

func TestSchemaHasTheParsersKeys(t *testing.T) {
	type object struct {
		Properties  map[string]json.RawMessage
		Definitions map[string]object
	}
	var schema object
	if err := json.Unmarshal([]byte(workflow.Schema), &schema); err != nil {
		t.Fatal(err)
	}
	schema.Definitions[""] = schema
	for name := range workflow.Keys {
		if _, ok := schema.Definitions[name]; !ok {
			t.Errorf("the schema lacks %q", name)
		}
	}
	for name, definition := range schema.Definitions {
		got, want := slices.Sorted(maps.Keys(definition.Properties)), slices.Sorted(slices.Values(workflow.Keys[name]))
		if !slices.Equal(got, want) {
			t.Errorf("%q has keys %v in the schema and %v in the parser", name, got, want)
		}
		for _, key := range want {
			if !strings.Contains(everything, key+":") {
				t.Errorf("the test workflow lacks %q", key)
			}
		}
	}
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	compiler := jsonschema.NewCompiler()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(workflow.Schema))
	if err != nil || compiler.AddResource("schema.json", document) != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("schema.json")
	validate := func(text string) error {
		n, err := yamldoc.Parse("w", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(n.JSON()))
		return schema.Validate(value)
	}

	examples, _ := filepath.Glob("../../examples/*/workflow.yaml")
	if len(examples) == 0 {
		t.Error("no examples")
	}
	for _, example := range examples {
		if text, _ := os.ReadFile(example); validate(string(text)) != nil {
			t.Errorf("%s: %v", example, validate(string(text)))
		}
	}
	texts := []string{everything, "steps: []", "name: x"}
	for _, step := range []string{
		"run: ls", "run: ['${{ host.name }}']", "shell: [x]", "script: app", "script: {args: []}", "push: {src: app}", "wait: 5", "wait: 1h 30m",
		"wait: {}", "reboot: false", "reboot: ", "approve: Go?", "mute: 5m", "unmute: false", "drain: x", "undrain: true", "drain: {}", "parallel: []", "id: x", "run: [x], shell: x",
		"run: [x], id: 7", "run: [x], id: a b", "run: [x], once: yes", "run: [x], retry: 3", "run: [x], for_each: []", "run: [x], env: {1: a}",
	} {
		texts = append(texts, "steps: [{"+step+"}]")
	}
	for _, text := range texts {
		_, parser := workflow.Compile(source(text), workflow.Options{Draft: true})
		if schema := validate(text); (parser == nil) != (schema == nil) {
			t.Errorf("%s\nparser: %v\nschema: %v", text, parser, schema)
		}
	}
}
