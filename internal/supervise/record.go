package supervise

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	recordVersion = 1
	recoverPoll   = 50 * time.Millisecond
)

// A record is what a pool's supervisor leaves for a later starter, perhaps of a later release.
type record struct {
	Version int
	PID     int
	Job     string // the last to have ended
	Result  Result
}

// writeRecord overwrites in place: readers stop at the end of the first value.
func writeRecord(file *os.File, r record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err == nil {
		_, err = file.WriteAt(data, 0)
	}
	return err
}

// readRecord returns the zero record for one that is torn or of another version.
func readRecord(file *os.File) record {
	var r record
	if json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&r) != nil || r.Version != recordVersion {
		return record{}
	}
	return r
}

// Recover waits for a job that an earlier process gave to the named slot, as [Slot.Run] does.
// If the supervisor left no result, it kills what it can find of the job and reports [Lost].
func (p *Pool) Recover(ctx context.Context, slot, job string, stop <-chan struct{}) (Result, error) {
	if file, err := os.Open(filepath.Join(p.dir, slot)); err == nil {
		defer file.Close()
		if err := awaitUnlock(ctx, file, stop); err != nil {
			return Result{}, err
		}
		p.forget(slot)
		if r := readRecord(file); r.Job == job {
			return r.Result, nil
		}
	}
	marked(job).kill()
	return Result{Outcome: Lost}, nil
}

func awaitUnlock(ctx context.Context, file *os.File, stop <-chan struct{}) error {
	locked := func() bool { return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil }
	for locked() {
		select {
		case <-stop:
			if pid := readRecord(file).PID; pid > 0 {
				stop = nil
				supervisor, _ := os.FindProcess(pid)
				if locked() { // so the pid was still the supervisor's when it was pinned
					_ = supervisor.Signal(syscall.SIGTERM)
				}
				_ = supervisor.Release()
			}
		default:
		}
		select {
		case <-time.After(recoverPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
