// Package plantext fills in what a plan leaves open until a step reaches its
// host: the host's name and labels, and secrets.
package plantext

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
)

// Literal returns the Text that is s on every host.
func Literal(s string) *api.Text {
	return &api.Text{Parts: []*api.TextPart{{Part: &api.TextPart_Literal{Literal: s}}}}
}

// Show spells t for people, with its open parts as they were written.
func Show(t *api.Text) string {
	var b strings.Builder
	for _, part := range t.GetParts() {
		switch p := part.GetPart().(type) {
		case *api.TextPart_Literal:
			b.WriteString(p.Literal)
		case *api.TextPart_HostName:
			b.WriteString("${{ host.name }}")
		case *api.TextPart_HostLabel:
			b.WriteString("${{ host.labels." + p.HostLabel + " }}")
		case *api.TextPart_Secret:
			b.WriteString("${{ params." + p.Secret + " }}")
		}
	}
	return b.String()
}

// Values are what the open parts stand for on one host.
type Values struct {
	Host    string
	Labels  map[string]string
	Secrets map[string]string
}

// Render returns the value of t; a nil t is empty.
func (v Values) Render(t *api.Text) (string, error) {
	var b strings.Builder
	for _, part := range t.GetParts() {
		s, err := v.part(part)
		if err != nil {
			return "", err
		}
		b.WriteString(s)
	}
	return b.String(), nil
}

func (v Values) part(part *api.TextPart) (string, error) {
	switch p := part.GetPart().(type) {
	case *api.TextPart_Literal:
		return p.Literal, nil
	case *api.TextPart_HostName:
		return v.Host, nil
	case *api.TextPart_HostLabel:
		if s, ok := v.Labels[p.HostLabel]; ok {
			return s, nil
		}
		return "", fmt.Errorf("host %s has no label %q; set it with `muster host label`", v.Host, p.HostLabel)
	case *api.TextPart_Secret:
		if s, ok := v.Secrets[p.Secret]; ok {
			return s, nil
		}
		return "", fmt.Errorf("the secret parameter %q has no value", p.Secret)
	}
	return "", fmt.Errorf("the step needs a newer agent than host %s runs", v.Host)
}

// RenderAll renders each of texts.
func (v Values) RenderAll(texts []*api.Text) (values []string, err error) {
	values = make([]string, len(texts))
	for i, t := range texts {
		if values[i], err = v.Render(t); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Fill copies template to w, with each hole replaced by its value.
func (v Values) Fill(w io.Writer, template io.Reader, holes []*api.Hole) error {
	var copied int64
	for _, hole := range holes {
		value, err := v.Render(hole.GetValue())
		if err != nil {
			return err
		}
		if _, err := io.CopyN(w, template, int64(hole.GetOffset())-copied); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, template, int64(hole.GetLength())); err != nil {
			return err
		}
		if _, err := io.WriteString(w, value); err != nil {
			return err
		}
		copied = int64(hole.GetOffset()) + int64(hole.GetLength())
	}
	_, err := io.Copy(w, template)
	return err
}

// ParamVariable is the environment variable that carries a parameter to a step.
func ParamVariable(param string) string {
	return "MUSTER_PARAM_" + strings.ToUpper(strings.ReplaceAll(param, "-", "_"))
}

// Labels returns, sorted, the labels that a host must have to run step.
func Labels(step *api.Step) []string {
	push := step.GetPush()
	texts := slices.Concat(
		[]*api.Text{step.GetUser(), step.GetDir(), push.GetDest(), push.GetOwner(), push.GetGroup()},
		step.GetRun().GetArgv(), step.GetScript().GetArgs(), step.GetReboot().GetCommand())
	for _, variable := range step.GetEnv() {
		texts = append(texts, variable.GetValue())
	}
	for _, hole := range push.GetHoles() {
		texts = append(texts, hole.GetValue())
	}
	var labels []string
	for _, text := range texts {
		for _, part := range text.GetParts() {
			if label := part.GetHostLabel(); label != "" {
				labels = append(labels, label)
			}
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}
