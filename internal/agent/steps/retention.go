package steps

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/muster-fleet/muster/internal/limits"
)

// retention bounds what an agent keeps of runs that are over.
type retention struct {
	runs        int
	age         time.Duration
	outputBytes uint64
}

var defaultRetention = retention{limits.JournalRuns, limits.JournalAge, limits.OutputHostBytes}

// retain forgets the oldest runs, and deletes the oldest output, beyond the bounds.
func (r *Runner) retain(keep retention) error {
	type summary struct {
		id      string
		changed time.Time
	}
	var runs []summary
	err := errors.Join(r.unload(), r.journal.scan("", func(run *run) bool {
		runs = append(runs, summary{run.id, run.Changed.AsTime()})
		return true
	}))
	slices.SortFunc(runs, func(a, b summary) int { return b.changed.Compare(a.changed) })
	for newer, run := range runs {
		if tooOld := time.Since(run.changed) > keep.age; tooOld || newer >= keep.runs {
			err = errors.Join(err, r.forget(run.id, tooOld))
		}
	}
	return errors.Join(err, r.trimOutput(keep.outputBytes))
}

// forget spares a run that still has words, unless it is so old that the controller must have dropped it.
func (r *Runner) forget(id string, tooOld bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	run, err := r.run(id)
	if err != nil || len(run.live) > 0 || len(run.Words) > 0 && !tooOld {
		return err
	}
	for _, a := range run.attempts {
		err = errors.Join(err, os.RemoveAll(r.path(outputDir, a.Job)))
	}
	r.journal.deleteRun(run)
	r.runs[id] = newRun(id) // hides the stored one until that is deleted
	return err
}

func (r *Runner) trimOutput(room uint64) error {
	entries, err := os.ReadDir(r.path(outputDir))
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	growing := map[string]bool{}
	r.mu.Lock()
	for a := range r.alive {
		growing[a.Job] = true
	}
	r.mu.Unlock()
	var total uint64
	for _, file := range files {
		if total += uint64(file.Size()); total > room && !growing[file.Name()] {
			err = errors.Join(err, os.Remove(r.path(outputDir, file.Name())))
		}
	}
	return err
}
