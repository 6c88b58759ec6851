package runcmd

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
)

const (
	refresh  = 200 * time.Millisecond
	barWidth = 30
	// lastLook bounds the look at a run that follows Ctrl-C; a second Ctrl-C cuts it short.
	lastLook = 5 * time.Second
)

// follow shows a run's progress on standard error, and returns the run once it is over.
func follow(ctx context.Context, c *client.Client, id string) (*api.Run, error) {
	var d display = &journal{}
	if cli.IsTerminal(os.Stderr) && os.Getenv("TERM") != "dumb" {
		d = &dashboard{}
	}
	defer d.clear()
	var failure error
	for run, err := range c.WatchRun(ctx, id, refresh) {
		if run.Over() {
			return run, nil
		}
		if failure = err; err == nil {
			d.show(run)
		} else if ctx.Err() == nil && api.AsError(err).Code.Transient() {
			d.say("Still trying to reach the cluster: " + err.Error())
		}
	}
	if ctx.Err() == nil {
		return nil, failure
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLook)
	defer cancel()
	standing := ""
	if run, err := c.Run(ctx, id); err == nil {
		standing = strings.Join(summary(run), "\n") + "\n"
	}
	return nil, fmt.Errorf("stopped watching, but the run goes on\n%sTo watch it again: muster run watch %s\nTo stop it:        muster run cancel %[2]s", standing, id)
}

// display is where progress goes.
type display interface {
	show(*api.Run)
	say(line string)
	clear()
}

// journal is for a file or a pipe: one line whenever the run comes to wait for something unusual.
type journal struct{ said []string }

func (j *journal) show(run *api.Run) {
	var lines []string
	if run.Reason != "" {
		lines = append(lines, fmt.Sprintf("Run %s: %s", run.Id, run.Reason))
	}
	for _, barrier := range run.Barriers {
		if len(barrier.Unresponsive) > 0 {
			lines = append(lines, fmt.Sprintf("Run %s: unresponsive at step %s: %s", run.Id, barrier.Step, strings.Join(barrier.Unresponsive, ", ")))
		}
	}
	j.replace(lines)
}

func (j *journal) say(line string) { j.replace([]string{line}) }

func (j *journal) replace(lines []string) {
	for _, line := range lines {
		if !slices.Contains(j.said, line) {
			cli.Remarkf("%s", line)
		}
	}
	j.said = lines
}

func (j *journal) clear() {}

// dashboard is for a terminal: a few lines, redrawn in place.
type dashboard struct{ height int }

func (d *dashboard) show(run *api.Run) {
	done := barWidth * int(run.Progress) / 100
	d.draw(slices.Insert(summary(run), 1, "  ["+strings.Repeat("#", done)+strings.Repeat("-", barWidth-done)+"]"))
}

func (d *dashboard) say(line string) { d.draw([]string{cli.Text(line)}) }

func (d *dashboard) clear() { d.draw(nil) }

// draw breaks long lines itself, so that it knows how many rows to take back.
func (d *dashboard) draw(lines []string) {
	width, _, _ := term.GetSize(int(os.Stderr.Fd()))
	if width < 2 {
		width = 80
	}
	var frame strings.Builder
	if d.height > 0 {
		fmt.Fprintf(&frame, "\r\x1b[%dA\x1b[J", d.height)
	}
	d.height = 0
	for _, line := range lines {
		for row := range slices.Chunk([]rune(line), width-1) {
			frame.WriteString(string(row) + "\n")
			d.height++
		}
	}
	fmt.Fprint(os.Stderr, frame.String())
}
