package steps

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/supervise"
)

func (r *Runner) bootID() (string, error) {
	content, err := os.ReadFile(r.config.BootIDFile)
	id := strings.ToValidUTF8(strings.TrimSpace(string(content)), "?")
	if err == nil && id == "" {
		err = errors.New(r.config.BootIDFile + " is empty")
	}
	return id, err
}

func (t *task) reboot(reboot *api.RebootAction) (*nodepb.WordReport, error) {
	argv, err := t.values.RenderAll(reboot.GetCommand())
	if err != nil {
		return nil, err
	} else if len(argv) == 0 {
		argv = shell(t.config.RebootCommand)
	}
	before, err := t.bootID()
	if err != nil {
		return nil, fmt.Errorf("not rebooting, since a new boot could not be told from this one: %w", err)
	}
	t.mu.Lock()
	t.BootId = before
	t.mu.Unlock()
	result, err := t.supervise(argv, nil)
	if err != nil {
		return nil, err
	}
	return t.awaitBoot(t.attempt, result), nil
}

// awaitBoot judges a reboot whose command has ended. Unless the command refused, the host may
// be going down, so not even a cancel lets another step start before the time is up.
func (r *Runner) awaitBoot(a *attempt, command supervise.Result) *nodepb.WordReport {
	if id, err := r.bootID(); err == nil && id != a.BootId {
		return succeeded()
	}
	// The shutdown may well have ended the command, or a child of it, with a signal.
	refused := command.Outcome == supervise.Exited && command.ExitCode > 0 && command.ExitCode < 128
	if refused || command.Outcome == supervise.NotStarted {
		return a.interpret(command)
	}
	timeout := a.Timeout.AsDuration()
	select {
	case <-r.ctx.Done():
		return nil
	case <-time.After(min(timeout-time.Since(a.Started.AsTime()), timeout)):
		return unsuccessful(nodepb.WordReport_failed, "the host did not reboot: "+a.timedOut())
	}
}

// restartAgent first tries the program that the agent would become, so that a bad upgrade
// fails the step and leaves the host reachable. The next agent finds that command's
// success, and so reports the step's.
func (t *task) restartAgent() (*nodepb.WordReport, error) {
	t.account = nil
	result, err := t.supervise([]string{t.config.Executable, "version"}, nil)
	if err != nil {
		return nil, err
	}
	report := t.interpret(result)
	if report.GetState() == nodepb.WordReport_failed {
		report.Error = strings.TrimSuffix("not restarting, since "+t.config.Executable+" does not run: "+report.GetError(), ": ")
	}
	if report.GetState() != nodepb.WordReport_succeeded {
		return report, nil
	}
	t.config.Restart()
	<-t.ctx.Done()
	return nil, errLeft
}
