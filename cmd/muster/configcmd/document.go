package configcmd

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/configtree"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// readDocument reads a YAML or JSON file as the value for a path.
func readDocument(file, path string) (json.RawMessage, error) {
	steps, err := configtree.RequestPath(path)
	if err != nil {
		return nil, err
	}
	var data []byte
	if file == "-" {
		file = "standard input"
		data, err = io.ReadAll(io.LimitReader(os.Stdin, limits.DocumentBytes+1))
	} else {
		data, err = yamldoc.ReadFile(file)
	}
	if err != nil {
		return nil, cli.Usagef("%v", err)
	}
	switch document, err := yamldoc.Parse(file, data); {
	case err != nil:
		return nil, err
	case document.Kind == yamldoc.Null && document.Text == "":
		return nil, document.Pos.Errorf("the file is empty; to leave nothing there, write {}")
	case len(steps) == 0 && document.Kind != yamldoc.Map && document.Kind != yamldoc.List:
		return nil, document.Pos.Errorf("a store is a mapping or a list, not %s", document.Kind)
	default:
		return document.JSON(), nil
	}
}

// formatYAML returns text that readDocument reads back as the same tree.
func formatYAML(tree *configtree.Node) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(yamlNode(tree)); err != nil {
		return "", err
	}
	err := encoder.Close()
	return out.String(), err
}

func yamlNode(n *configtree.Node) *yaml.Node {
	switch n.Kind() {
	case configtree.Map:
		node := &yaml.Node{Kind: yaml.MappingNode}
		for name, member := range n.Members() {
			node.Content = append(node.Content, yamlString(name), yamlNode(member))
		}
		return node
	case configtree.List:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for item := range n.Items() {
			node.Content = append(node.Content, yamlNode(item))
		}
		return node
	case configtree.String:
		return yamlString(n.Text())
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: n.Text()}
	}
}

// yamlString leaves quoting to the library, except where that and yamldoc could disagree.
func yamlString(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	unprintable := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	if yamldoc.IsNumber(text) || text == "<<" || strings.TrimLeft(text, " \n") != text || strings.ContainsFunc(text, unprintable) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
