package workflow

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/workflow/draw"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

// This file writes the parts of a plan as the YAML that compiles to them. A nil node is an absent value.

// step writes all of a step but its id and selectors.
func (r *recorder) step(run PastRun, step *api.Step, renamed map[string]string) *yaml.Node {
	if len(renamed) > 0 && (step.GetScript() != nil || step.GetPush().GetHoles() != nil) {
		r.err = fmt.Errorf("step %s of run %s reads parameters that had other values earlier in the recording; record that run by itself, and `use` the result", step.GetId(), run.ID)
	}
	name, body := r.action(step, renamed)
	n := mapping(key{name, body})
	if step.Item != nil {
		add(n, "for_each", flow(sequence(escaped(step.GetItem()))))
	}
	for _, k := range kinds {
		if k.name == name && step.GetWait().GetDuration() == nil && step.GetTimeout().AsDuration() != k.timeout {
			add(n, "timeout", duration(step.GetTimeout()))
		}
	}
	if step.GetAttempts() > 1 {
		add(n, "retry", flow(mapping(key{"attempts", plain(step.GetAttempts())}, key{"delay", duration(step.GetRetryDelay())})))
	}
	if alert := step.GetAlert(); alert != nil {
		add(n, "alert", flow(mapping(key{"severity", escaped(alert.GetSeverity())}, key{"summary", optional(escape(alert.GetSummary()))})))
	}
	env := mapping()
	for _, variable := range step.GetEnv() {
		add(env, variable.GetName(), spell(variable.GetValue()))
	}
	rest := mapping(key{"once", ifTrue(step.GetOnce())}, key{"idempotent", ifTrue(step.GetIdempotent())}, key{"user", spell(step.GetUser())}, key{"dir", spell(step.GetDir())}, key{"env", env})
	n.Content = append(n.Content, rest.Content...)
	return n
}

func (r *recorder) action(step *api.Step, renamed map[string]string) (kind string, body *yaml.Node) {
	switch a := step.GetAction().(type) {
	case *api.Step_Run:
		return "run", spellAll(a.Run.GetArgv())
	case *api.Step_Shell:
		return "shell", text(rename(a.Shell.GetText(), renamed))
	case *api.Step_Script:
		return "script", mapping(key{"src", r.file(a.Script.GetFile())}, key{"args", spellAll(a.Script.GetArgs())})
	case *api.Step_Push:
		push := a.Push
		body = mapping(key{"src", r.file(push.GetFile())}, key{"dest", spell(push.GetDest())}, key{"owner", spell(push.GetOwner())},
			key{"group", spell(push.GetGroup())}, key{"template", ifTrue(push.GetHoles() != nil)})
		if push.Mode != nil {
			add(body, "mode", text(fmt.Sprintf("%04o", push.GetMode())))
		}
		return "push", body
	case *api.Step_Wait:
		return "wait", mapping(key{"for", duration(a.Wait.GetDuration())}, key{"until", optional(rename(a.Wait.GetUntil(), renamed))}, key{"every", duration(a.Wait.GetEvery())})
	case *api.Step_Reboot:
		return "reboot", orTrue(mapping(key{"command", spellAll(a.Reboot.GetCommand())}))
	case *api.Step_RestartAgent:
		return "restart_agent", plain(true)
	case *api.Step_Approve:
		return "approve", orTrue(mapping(key{"message", optional(escape(a.Approve.GetMessage()))}))
	case *api.Step_Mute:
		return "mute", flow(mapping(key{"for", duration(a.Mute.GetDuration())}, key{"comment", optional(escape(a.Mute.GetComment()))}))
	case *api.Step_Drain:
		return "drain", optional(escape(a.Drain.GetPool()))
	case *api.Step_Undrain:
		return "undrain", optional(escape(a.Undrain.GetPool()))
	default:
		return "unmute", plain(true)
	}
}

func rename(shell string, variables map[string]string) string {
	if len(variables) == 0 {
		return shell
	}
	return regexp.MustCompile(`\bMUSTER_PARAM_\w+`).ReplaceAllStringFunc(shell, func(variable string) string {
		if other, ok := variables[variable]; ok {
			return other
		}
		return variable
	})
}

func rolloutNode(rollout *api.Rollout) *yaml.Node {
	count := func(c *api.HostCount) *yaml.Node {
		switch amount := c.GetAmount().(type) {
		case *api.HostCount_Count:
			return plain(amount.Count)
		case *api.HostCount_Percent:
			return text(fmt.Sprint(amount.Percent, "%"))
		}
		return nil
	}
	waves, unavailable := flow(sequence()), flow(mapping())
	for _, wave := range rollout.GetWaves() {
		waves.Content = append(waves.Content, count(wave))
	}
	for _, limit := range rollout.GetMaxUnavailable() {
		add(unavailable, limit.GetLabel(), count(limit.GetLimit()))
	}
	return mapping(key{"waves", waves}, key{"soak", duration(rollout.GetSoak())}, key{"max_failures", count(rollout.GetMaxFailures())}, key{"max_unavailable", unavailable})
}

func spell(t *api.Text) *yaml.Node {
	if t == nil {
		return nil
	}
	var b strings.Builder
	for _, part := range t.GetParts() {
		shown := plantext.Show(&api.Text{Parts: []*api.TextPart{part}})
		if part.GetLiteral() != "" {
			shown = escape(shown)
		}
		b.WriteString(shown)
	}
	return text(b.String())
}

func spellAll(texts []*api.Text) *yaml.Node {
	list := flow(sequence())
	for _, t := range texts {
		list.Content = append(list.Content, spell(t))
	}
	return list
}

func text(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

func escaped(s string) *yaml.Node { return text(escape(s)) }

func plain[T bool | uint32](v T) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v)}
}

func optional(s string) *yaml.Node {
	if s == "" {
		return nil
	}
	return text(s)
}

func ifTrue(on bool) *yaml.Node {
	if !on {
		return nil
	}
	return plain(true)
}

func orTrue(settings *yaml.Node) *yaml.Node {
	if len(settings.Content) == 0 {
		return plain(true)
	}
	return settings
}

func duration(d *durationpb.Duration) *yaml.Node {
	if d == nil {
		return nil
	}
	return text(draw.Duration(d.AsDuration()))
}

func sequence(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
}

func flow(n *yaml.Node) *yaml.Node {
	n.Style = yaml.FlowStyle
	return n
}

// key is one entry of a mapping.
type key struct {
	name  string
	value *yaml.Node
}

func mapping(keys ...key) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, k := range keys {
		add(n, k.name, k.value)
	}
	return n
}

// add leaves out a value that is absent or an empty collection.
func add(to *yaml.Node, name string, value *yaml.Node) {
	if value != nil && (value.Kind == yaml.ScalarNode || len(value.Content) > 0) {
		to.Content = append(to.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, value)
	}
}
