package steps

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/supervise"
)

const shellPath = "/bin/sh"

func shell(text string) []string { return []string{shellPath, "-c", "--", text} }

// waitCommand makes waiting a command too, so that it outlives the agent like any other.
func waitCommand(wait *api.WaitAction) []string {
	seconds := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) }
	if wait.GetUntil() == "" {
		return []string{"sleep", seconds(wait.GetDuration().AsDuration())}
	}
	return append(shell(`until "$0" -c -- "$1"; do sleep "$2"; done`), shellPath, wait.GetUntil(), seconds(wait.GetEvery().AsDuration()))
}

// command runs a program as the whole step.
func (t *task) command(argv []string, prepare preparation) (*nodepb.WordReport, error) {
	result, err := t.supervise(argv, prepare)
	if err != nil {
		return nil, err
	}
	t.recorded = t.slot.Recorded()
	return t.interpret(result), nil
}

// A preparation puts files into the attempt's scratch folder, and returns words to put before argv.
type preparation func() ([]string, error)

// supervise journals the attempt, and then runs a program to its end.
func (t *task) supervise(argv []string, prepare preparation) (result supervise.Result, err error) {
	if len(argv) == 0 && prepare == nil {
		return result, errors.New("the step names no program")
	}
	if t.slot, err = t.pool.Get(); err != nil {
		return result, err
	}
	err = t.begin(func(entry *nodepb.JournalAttempt) {
		entry.Slot, entry.ProgressFile = t.slot.Name, t.path(scratchDir, t.Job+".progress")
		if t.account != nil { // who cannot enter the agent's folder
			entry.Scratch = filepath.Join(os.TempDir(), "muster-"+t.Job)
			entry.ProgressFile = filepath.Join(entry.Scratch, ".progress")
		} else if prepare != nil {
			entry.Scratch = t.path(scratchDir, t.Job)
		}
	})
	if err != nil {
		return result, err
	}
	job := supervise.Job{
		ID:      t.Job,
		Command: supervise.Command{Dir: t.dir, User: t.account.credential()},
		Grace:   limits.StepGrace,
		Output: supervise.Output{
			Path: t.path(outputDir, t.Job), Head: limits.OutputHeadBytes, Tail: limits.OutputTailBytes, Secrets: t.secrets,
		},
	}
	if job.Command.Env, err = t.environment(); err != nil {
		return result, err
	}
	if job.Command.Argv, err = t.fillScratch(prepare); err != nil {
		return result, err
	}
	if t.stopping() {
		return result, errStopped
	}
	job.Command.Argv, job.Timeout = append(job.Command.Argv, argv...), time.Until(t.deadline)
	if result, err = t.slot.Run(t.ctx, job, t.stop); err != nil {
		return result, errLeft
	}
	return result, nil
}

// fillScratch hands the folder to the step's user only once the agent has finished writing in it.
func (t *task) fillScratch(prepare preparation) (words []string, err error) {
	if t.Scratch == "" {
		return nil, nil
	}
	if err = os.Mkdir(t.Scratch, 0o700); err == nil && prepare != nil {
		words, err = prepare()
	}
	if err == nil {
		err = t.account.give(t.Scratch)
	}
	return words, err
}

func (a *attempt) stopping() bool {
	select {
	case <-a.stop:
		return true
	default:
		return false
	}
}

func (a *attempt) timedOut() string { return fmt.Sprintf("timed out after %v", a.Timeout.AsDuration()) }

// interpret turns the end of a step's command into the step's result.
func (a *attempt) interpret(result supervise.Result) *nodepb.WordReport {
	report := &nodepb.WordReport{State: nodepb.WordReport_failed, ExitCode: int32(result.ExitCode), Error: result.Error}
	switch result.Outcome {
	case supervise.Exited:
		if result.ExitCode == 0 {
			report.State = nodepb.WordReport_succeeded
		} else if result.Signal != 0 {
			report.Error = fmt.Sprintf("ended by signal %d (%v)", result.Signal, result.Signal)
		}
	case supervise.NotStarted:
	case supervise.Expired:
		report.Error = a.timedOut()
	case supervise.Stopped:
		if a.stopping() {
			report.State = nodepb.WordReport_cancelled
		} else {
			report.Error = "the step's supervisor was told to terminate"
		}
	default:
		return unsuccessful(nodepb.WordReport_unknown, "the result was lost: the host restarted or the step's supervisor was killed")
	}
	if report.State != nodepb.WordReport_succeeded && report.ExitCode == 0 {
		report.ExitCode = noCommand // it may have left quietly when told to
	}
	return report
}

// readProgress returns the last percentage in a file, or 0. The step may have made the file
// anything, so this neither follows a link nor waits on a pipe.
func readProgress(path string) uint32 {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return 0
	}
	defer file.Close()
	end := make([]byte, 64)
	size, _ := file.Seek(0, io.SeekEnd)
	n, _ := file.ReadAt(end, max(size-int64(len(end)), 0))
	words := strings.Fields(strings.NewReplacer("%", " ", byteOrderMark, " ").Replace(string(end[:n])))
	if len(words) == 0 {
		return 0
	}
	percent, _ := strconv.ParseFloat(words[len(words)-1], 64)
	if math.IsNaN(percent) {
		return 0
	}
	return uint32(min(max(percent, 0), 100))
}
