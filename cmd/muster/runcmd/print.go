package runcmd

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

const (
	// tableHosts is the most hosts that get a row each; above it, hosts that stand alike share one.
	tableHosts = 40
	// rowNames is how many hosts a shared row names.
	rowNames = 3
	// shownBarriers is how many steps in progress are listed.
	shownBarriers = 8
)

// summary says where a run stands, in a few lines that are safe for a terminal.
func summary(run *api.Run) []string {
	title := fmt.Sprintf("Run %s (%s): %s, %d%%", run.Id, run.Name, run.State, run.Progress)
	if !run.Over() && run.Wave > 0 && (run.Wave > 1 || run.Counts.NotStarted > 0) {
		title += fmt.Sprintf(", wave %d", run.Wave)
	}
	lines := []string{title + ", " + took(run), "  " + tally(run.Counts)}
	if run.Reason != "" {
		lines = append(lines, "  "+run.Reason)
	}
	for _, barrier := range run.Barriers[:min(len(run.Barriers), shownBarriers)] {
		lines = append(lines, "  "+barrierLine(barrier))
	}
	if more := len(run.Barriers) - shownBarriers; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more steps", more))
	}
	for i, line := range lines {
		lines[i] = cli.Text(line)
	}
	return lines
}

func tally(counts *api.RunCounts) string {
	var parts []string
	add := func(count uint32, result string) {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, result))
		}
	}
	add(counts.Succeeded, "succeeded")
	add(counts.Running, "running")
	add(counts.Failed, "failed")
	add(counts.Unreachable, "unreachable")
	add(counts.Unknown, "unknown")
	add(counts.Skipped, "skipped")
	add(counts.NotStarted, "not started")
	return countHosts(counts.Total) + ": " + strings.Join(parts, ", ")
}

func barrierLine(barrier *api.RunBarrier) string {
	line := "step " + barrier.Step
	if barrier.Attempt > 1 {
		line += fmt.Sprintf(" (attempt %d)", barrier.Attempt)
	}
	if barrier.WaitsFor != "" {
		return line + ": waiting for " + barrier.WaitsFor
	}
	line += fmt.Sprintf(": %d of %d done", barrier.Done, barrier.Hosts)
	if len(barrier.Unresponsive) > 0 {
		line += "; unresponsive: " + strings.Join(barrier.Unresponsive, ", ")
	}
	if len(barrier.HeldBy) > 0 {
		line += "; waiting for " + some(barrier.HeldBy, int(barrier.Hosts-barrier.Done))
	}
	return line
}

// some names the first of a total of hosts.
func some(first []string, total int) string {
	if more := total - len(first); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(first, ", "), more)
	}
	return strings.Join(first, ", ")
}

func countHosts(n uint32) string {
	if n == 1 {
		return "1 host"
	}
	return fmt.Sprintf("%d hosts", n)
}

func writeLines(w io.Writer, lines []string) { fmt.Fprintln(w, strings.Join(lines, "\n")) }

func writeRun(w io.Writer, run *api.Run) {
	writeLines(w, summary(run))
	fmt.Fprintf(w, "  started %s by %s, on %s\n\n", cli.Time(run.Started), cli.Text(run.Actor), cli.Text(run.Selector))
	groups := groupHosts(run.Hosts, func(host *api.RunHost) string {
		if len(run.Hosts) <= tableHosts {
			return host.Name
		}
		return strings.Join(hostCells(host), "\x00")
	})
	cli.Table(w, groups, "HOST RESULT STEP PROGRESS EXIT DETAIL", func(group []*api.RunHost) []string {
		return append([]string{some(namesOf(group[:min(len(group), rowNames)]), len(group))}, hostCells(group[0])...)
	})
}

func hostCells(host *api.RunHost) []string {
	result, progress, exit, detail := host.Result.String(), "", "", host.Error
	if host.Result == api.RunHost_running {
		progress = fmt.Sprintf("%d%%", host.Progress)
		if host.Unresponsive {
			result += " (unresponsive)"
		}
	}
	if host.ExitCode > 0 {
		exit = strconv.Itoa(int(host.ExitCode))
	}
	if host.CleanupError != "" {
		detail += "; then finally step " + host.CleanupError
	}
	return []string{result, host.Step, progress, exit, detail}
}

// groupHosts gathers the hosts with the same key, keeping their order.
func groupHosts[K comparable](hosts []*api.RunHost, keyOf func(*api.RunHost) K) (groups [][]*api.RunHost) {
	places := map[K]int{}
	for _, host := range hosts {
		key := keyOf(host)
		place, ok := places[key]
		if !ok {
			place, groups = len(groups), append(groups, nil)
			places[key] = place
		}
		groups[place] = append(groups[place], host)
	}
	return groups
}

func namesOf(hosts []*api.RunHost) []string {
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = host.Name
	}
	return names
}

// screen writes hosts' output to standard output: as it is for a program, and unable to control a terminal.
type screen struct {
	w        io.Writer
	terminal bool
}

func newScreen(w io.Writer) screen { return screen{w, cli.IsTerminal(os.Stdout)} }

func (s screen) write(output string) {
	if s.terminal {
		output = cli.Lines(strings.ReplaceAll(output, "\r\n", "\n"))
	}
	fmt.Fprint(s.w, output)
}

func (s screen) paint(result api.RunHost_Result, text string) string {
	if !s.terminal || os.Getenv("NO_COLOR") != "" {
		return text
	}
	const red, green, yellow = "31", "32", "33"
	colours := map[api.RunHost_Result]string{api.RunHost_succeeded: green, api.RunHost_failed: red}
	return "\x1b[" + cmp.Or(colours[result], yellow) + "m" + text + "\x1b[0m"
}
