// Package draw shows a plan: as a tree for the terminal, or as a Mermaid or DOT diagram.
package draw

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

// actionLength is how many characters of a step's action are shown.
const actionLength = 100

// action says in one line what a step does.
func action(step *api.Step) string {
	var text string
	switch a := step.GetAction().(type) {
	case *api.Step_Run:
		text = "run " + commandLine(a.Run.GetArgv())
	case *api.Step_Shell:
		text = "shell " + oneLine(a.Shell.GetText())
	case *api.Step_Script:
		text = "script " + a.Script.GetFile().GetName() + " " + commandLine(a.Script.GetArgs())
	case *api.Step_Push:
		text = "push " + a.Push.GetFile().GetName() + " to " + plantext.Show(a.Push.GetDest())
	case *api.Step_Wait:
		if text = "wait until " + oneLine(a.Wait.GetUntil()); a.Wait.GetUntil() == "" {
			text = "wait " + Duration(a.Wait.GetDuration().AsDuration())
		}
	case *api.Step_Reboot:
		text = "reboot " + commandLine(a.Reboot.GetCommand())
	case *api.Step_RestartAgent:
		text = "restart the agent"
	case *api.Step_Approve:
		text = "approve " + oneLine(a.Approve.GetMessage())
	case *api.Step_Mute:
		text = "mute for " + Duration(a.Mute.GetDuration().AsDuration())
	case *api.Step_Drain:
		text = "drain from " + a.Drain.GetPool()
	case *api.Step_Undrain:
		text = "undrain in " + a.Undrain.GetPool()
	case *api.Step_Unmute:
		text = "unmute"
	}
	runes := []rune(strings.TrimSpace(text))
	if len(runes) > actionLength {
		runes = append(runes[:actionLength], '…')
	}
	return printable(string(runes))
}

// conditions lists what is unusual about where and how a step runs.
func conditions(step *api.Step) []string {
	var notes []string
	for _, on := range step.GetOn() {
		notes = append(notes, "on "+printable(on))
	}
	if step.GetOnce() {
		notes = append(notes, "once")
	}
	if step.GetUser() != nil {
		notes = append(notes, "as "+printable(plantext.Show(step.GetUser())))
	}
	if step.GetAttempts() > 1 {
		notes = append(notes, fmt.Sprintf("%d attempts", step.GetAttempts()))
	}
	if step.GetAlert() != nil {
		notes = append(notes, "alerts")
	}
	if step.GetGuard() != nil {
		notes = append(notes, "if not yet done")
	}
	return notes
}

func commandLine(argv []*api.Text) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = plantext.Show(arg)
		if words[i] == "" || strings.ContainsAny(words[i], " \t\n\"'") && !strings.HasPrefix(words[i], "${{") {
			words[i] = strconv.Quote(words[i])
		}
	}
	return strings.Join(words, " ")
}

func oneLine(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", " ↵ ") }

// printable keeps users' text from acting on a terminal or breaking a line.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Duration spells d as people write it: 30m, not 30m0s.
func Duration(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}
