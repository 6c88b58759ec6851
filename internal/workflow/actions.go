package workflow

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

const (
	defaultMute = time.Hour
	// muteTimeout is short because these steps wait only for an Alertmanager's answer.
	muteTimeout = time.Minute
	// drainTimeout is long because a drain under load takes twice the pool's pin_idle, and more.
	drainTimeout   = 6 * time.Hour
	undrainTimeout = 10 * time.Minute
	defaultEvery   = time.Second
)

// kind is one thing that a step can do.
type kind struct {
	name string
	// options are those of optionKeys that it takes.
	options []string
	// timeout is the default; zero means none.
	timeout time.Duration
	// compile sets the step's action from the value of the key. It is nil for a group or a use.
	compile func(c *compiler, at place, n *yamldoc.Node, step *api.Step)
}

var (
	commandOptions = []string{"once", "timeout", "retry", "idempotent", "user", "dir", "env"}
	groupOptions   = []string{"user", "dir", "env"}

	kinds = []kind{
		{"run", commandOptions, DefaultTimeout, (*compiler).run},
		{"shell", commandOptions, DefaultTimeout, (*compiler).shell},
		{"script", commandOptions, DefaultTimeout, (*compiler).script},
		{"push", []string{"once", "timeout", "retry", "idempotent", "user", "dir"}, DefaultTimeout, (*compiler).push},
		{"wait", commandOptions, DefaultTimeout, (*compiler).wait},
		{"reboot", []string{"once", "timeout"}, DefaultTimeout, (*compiler).reboot},
		{"restart_agent", []string{"once", "timeout"}, DefaultTimeout, (*compiler).restartAgent},
		{"approve", []string{"once", "timeout"}, 0, (*compiler).approve},
		{"mute", []string{"timeout", "retry"}, muteTimeout, (*compiler).mute},
		{"unmute", []string{"timeout", "retry"}, muteTimeout, (*compiler).unmute},
		{"drain", []string{"timeout", "retry"}, drainTimeout, (*compiler).drain},
		{"undrain", []string{"timeout", "retry"}, undrainTimeout, (*compiler).undrain},
		{"use", []string{"with", "user", "dir", "env"}, 0, nil},
		{"sequence", groupOptions, 0, nil},
		{"parallel", groupOptions, 0, nil},
	}

	scriptKeys  = []string{"src", "args"}
	pushKeys    = []string{"src", "dest", "mode", "owner", "group", "template"}
	waitKeys    = []string{"for", "until", "every"}
	rebootKeys  = []string{"command"}
	approveKeys = []string{"message"}
	drainKeys   = []string{"pool"}
	muteKeys    = []string{"for", "comment"}
)

func kindNames() []string {
	names := make([]string, len(kinds))
	for i, k := range kinds {
		names[i] = k.name
	}
	return names
}

func (k kind) isGroup() bool { return k.name == "sequence" || k.name == "parallel" }

// optionsFor narrows the options of a wait that runs no command.
func (k kind) optionsFor(body *yamldoc.Node) []string {
	if k.name == "wait" && body.Get("until") == nil {
		return []string{"once"}
	}
	return k.options
}

// settings checks a body that is either `true` or a mapping of the given keys.
func (c *compiler) settings(n *yamldoc.Node, what string, known []string) {
	switch {
	case n.True(), n.Kind == yamldoc.Null, n.Kind == yamldoc.Map && len(n.Fields) == 0:
	case n.Kind == yamldoc.Bool || known == nil:
		c.errs.Addf(n.Pos, "write %s: true, or remove the step", what)
	default:
		c.mapping(n, what, known)
	}
}

// main returns the value of a body's chief key, for which a scalar body is short.
func (c *compiler) main(n *yamldoc.Node, what, key string, known []string) *yamldoc.Node {
	if n.IsScalar() && n.Kind != yamldoc.Bool {
		return n
	}
	c.settings(n, what, known)
	return n.Get(key)
}

// command reads a program and its arguments.
func (c *compiler) command(at place, n *yamldoc.Node, what string) []*api.Text {
	if n.IsScalar() && !strings.HasPrefix(n.Text, opening) {
		c.errs.Addf(n.Pos, "%s takes a list such as [systemctl, restart, app]; for a command line, use a shell step", what)
		return nil
	}
	mistakes := len(c.errs)
	argv := c.argv(at, n, what)
	if len(c.errs) == mistakes && (len(argv) == 0 || plantext.Show(argv[0]) == "") {
		c.errs.Addf(n.Pos, "%s names no program", what)
	}
	return argv
}

func (c *compiler) run(at place, n *yamldoc.Node, step *api.Step) {
	step.Action = &api.Step_Run{Run: &api.RunAction{Argv: c.command(at, n, "run")}}
}

func (c *compiler) shell(at place, n *yamldoc.Node, step *api.Step) {
	step.Action = &api.Step_Shell{Shell: &api.ShellAction{Text: c.shellText(at, n, "shell")}}
}

// paramReference matches a shell's use of a parameter, and the sign of a fallback if it has one.
var paramReference = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{?(MUSTER_PARAM_\w+)(:?[-+=?])?`) })

func (c *compiler) shellText(at place, n *yamldoc.Node, what string) string {
	if !c.isScalar(n, what) {
		return ""
	}
	if strings.TrimSpace(n.Text) == "" {
		c.errs.Addf(n.Pos, "%s is empty", what)
	}
	c.argument(literal(n.Text), n.Pos, what)
	for s := range spans(n.Text) {
		c.errs.Addf(n.Pos, "%s text cannot hold ${{ }}, because the shell would read the value as code; %s", what, environmentAdvice(s.expression))
	}
	if !strings.Contains(n.Text, "MUSTER_PARAM_") {
		return n.Text
	}
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(at.doc.params)) {
		variables = append(variables, plantext.ParamVariable(name))
	}
	for _, match := range paramReference().FindAllStringSubmatch(n.Text, -1) {
		variable, hasFallback := match[1], match[2] != "" && match[0][1] == '{'
		if slices.Contains(at.doc.oversized, variable) {
			c.tooLongForEnvironment(n.Pos, variable)
		} else if !hasFallback && !slices.Contains(variables, variable) {
			c.errs.Addf(n.Pos, "no parameter sets %s; %s", variable, yamldoc.Hint(variable, variables))
		}
	}
	return n.Text
}

func (c *compiler) tooLongForEnvironment(pos yamldoc.Pos, variable string) {
	c.errs.Addf(pos, "%s would be longer than the %d KiB that a command can receive; pass the list with for_each or as arguments", variable, limits.ArgumentBytes>>10)
}

// environmentAdvice says how shell text gets the value of an expression.
func environmentAdvice(expression string) string {
	variable := map[string]string{"item": "MUSTER_ITEM", "host.name": "MUSTER_HOST"}[expression]
	if name, ok := strings.CutPrefix(expression, "params."); ok && isWord(name, "_-") {
		variable = plantext.ParamVariable(name)
	}
	if variable == "" {
		return `set a variable with env: {NAME: "${{ … }}"} and write "$NAME"`
	}
	return `write "$` + variable + `" to take it from the environment`
}

func (c *compiler) script(at place, n *yamldoc.Node, step *api.Step) {
	src := n
	if !n.IsScalar() {
		if !c.mapping(n, "script", scriptKeys) {
			return
		}
		src = c.require(n, "script", "src")
	}
	for _, variable := range at.doc.oversized {
		c.tooLongForEnvironment(n.Pos, variable)
	}
	file, _ := c.file(at, src, limits.ScriptBytes)
	step.Action = &api.Step_Script{Script: &api.ScriptAction{File: file, Args: c.argv(at, n.Get("args"), "args")}}
}

func (c *compiler) push(at place, n *yamldoc.Node, step *api.Step) {
	if !c.mapping(n, "push", pushKeys) {
		return
	}
	src := c.require(n, "push", "src")
	file, found := c.file(at, src, limits.FileBytes)
	push := &api.PushAction{
		File:  file,
		Dest:  c.visible(at, c.require(n, "push", "dest"), "dest"),
		Owner: c.visible(at, n.Get("owner"), "owner"),
		Group: c.visible(at, n.Get("group"), "group"),
	}
	if strings.HasSuffix(plantext.Show(push.GetDest()), "/") {
		var dest textBuilder
		dest.add(value{parts: push.GetDest().GetParts()})
		dest.add(literal(path.Base(file.GetName())))
		push.Dest = dest.value().text()
	}
	if text, known := c.constant(at, n.Get("mode"), "mode"); known {
		mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 12)
		if err != nil {
			c.errs.Addf(n.Get("mode").Pos, `mode must be octal, such as "0644" or "0755", not %.40q`, text)
		}
		push.Mode = new(uint32(mode))
	}
	if c.flag(at, n.Get("template"), "template") && found {
		push.Holes = c.holes(at, src.Pos, file)
	}
	step.Action = &api.Step_Push{Push: push}
}

func (c *compiler) wait(at place, n *yamldoc.Node, step *api.Step) {
	wait := &api.WaitAction{}
	step.Action = &api.Step_Wait{Wait: wait}
	length, until, every := c.main(n, "wait", "for", waitKeys), n.Get("until"), n.Get("every")
	switch {
	case (length == nil) == (until == nil):
		c.errs.Addf(n.Pos, "wait takes either a duration, as in wait: 30s, or a condition, as in wait: {until: test -e ready}")
	case until != nil:
		wait.Until = c.shellText(at, until, "until")
		wait.Every = cmp.Or(c.duration(at, every, "every", 10*time.Millisecond), durationpb.New(defaultEvery))
	case every != nil:
		c.errs.Addf(every.Pos, `"every" would have no effect without "until"`)
	default:
		wait.Duration = c.duration(at, length, "wait", 0)
		step.Timeout = durationpb.New(wait.GetDuration().AsDuration() + DefaultTimeout)
	}
}

func (c *compiler) reboot(at place, n *yamldoc.Node, step *api.Step) {
	c.settings(n, "reboot", rebootKeys)
	reboot := &api.RebootAction{}
	if command := n.Get("command"); command != nil {
		reboot.Command = c.command(at, command, "command")
	}
	step.Action = &api.Step_Reboot{Reboot: reboot}
}

func (c *compiler) restartAgent(_ place, n *yamldoc.Node, step *api.Step) {
	c.settings(n, "restart_agent", nil)
	step.Action = &api.Step_RestartAgent{RestartAgent: &api.RestartAgentAction{}}
}

func (c *compiler) approve(at place, n *yamldoc.Node, step *api.Step) {
	if at.cleanup {
		c.errs.Addf(n.Pos, "finally must end without anyone's help, so it cannot hold an approve step")
	}
	message, _ := c.constant(at, c.main(n, "approve", "message", approveKeys), "message")
	step.Action = &api.Step_Approve{Approve: &api.ApproveAction{Message: message}}
}

func (c *compiler) mute(at place, n *yamldoc.Node, step *api.Step) {
	length := c.duration(at, c.main(n, "mute", "for", muteKeys), "for", time.Second)
	comment, _ := c.constant(at, n.Get("comment"), "comment")
	step.Action = &api.Step_Mute{Mute: &api.MuteAction{Duration: cmp.Or(length, durationpb.New(defaultMute)), Comment: comment}}
}

func (c *compiler) unmute(_ place, n *yamldoc.Node, step *api.Step) {
	c.settings(n, "unmute", nil)
	step.Action = &api.Step_Unmute{Unmute: &api.UnmuteAction{}}
}

func (c *compiler) drain(at place, n *yamldoc.Node, step *api.Step) {
	step.Action = &api.Step_Drain{Drain: c.pool(at, n, "drain")}
}

func (c *compiler) undrain(at place, n *yamldoc.Node, step *api.Step) {
	step.Action = &api.Step_Undrain{Undrain: c.pool(at, n, "undrain")}
}

func (c *compiler) pool(at place, n *yamldoc.Node, what string) *api.DrainAction {
	if n.Kind == yamldoc.Bool || !n.IsScalar() && n.Get("pool") == nil {
		c.errs.Addf(n.Pos, "name the pool, as in `%s: billing`", what)
		return &api.DrainAction{}
	}
	given := c.main(n, what, "pool", drainKeys)
	name, known := c.constant(at, given, "pool")
	if err := limits.CheckName("the pool's name", name); known && err != nil {
		c.errs.Addf(given.Pos, "%v", err)
	}
	return &api.DrainAction{Pool: name}
}
