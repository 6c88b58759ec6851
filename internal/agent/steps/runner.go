// Package steps is the agent's side of the state-word protocol, which order.proto describes.
// It starts each word at most once, remembers that through any crash, and reports the result.
package steps

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/supervise"
)

// Config is what a Runner needs from its agent.
type Config struct {
	Host    string
	Dir     string // the Runner's own folder
	WorkDir string // where steps run unless they say otherwise
	Logger  hclog.Logger
	// Report sends an encoded nodepb.Report to the controller. It must not block.
	Report func([]byte)
	// Parent is where files come from.
	Parent grpc.ClientConnInterface

	// RebootCommand is shell text that reboots the host, and BootIDFile changes when it has.
	RebootCommand string
	BootIDFile    string
	// Restart has the agent stop, and start again from the program at Executable. It must not block.
	Restart    func()
	Executable string
}

// A Runner carries out the orders for one host.
type Runner struct {
	config  Config
	journal *journal
	pool    *supervise.Pool
	ctx     context.Context // ends when the agent stops, which does not stop the steps
	close   context.CancelFunc
	tasks   sync.WaitGroup
	tidy    chan struct{} // asks for the retention rules to be applied

	mu     sync.Mutex
	token  uint64          // the highest seen
	runs   map[string]*run // those with words or live attempts, and any used lately
	output uint64          // bytes of output kept since the last tidying
}

// Open reads the journal, and takes up the attempts that were alive when the agent last stopped.
func Open(config Config) (*Runner, error) {
	var err, noWorkDir error
	config.Dir, err = filepath.Abs(config.Dir)
	config.WorkDir, noWorkDir = filepath.Abs(config.WorkDir)
	if err := errors.Join(err, noWorkDir, supervise.Supported()); err != nil {
		return nil, err
	}
	r := &Runner{config: config, tidy: make(chan struct{}, 1), runs: map[string]*run{}}
	if err := errors.Join(os.MkdirAll(r.path(outputDir), 0o700), os.MkdirAll(r.path(scratchDir), 0o700)); err != nil {
		return nil, err
	}
	if r.journal, r.token, err = openJournal(r.path("journal.db")); err != nil {
		return nil, err
	}
	if err := r.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("recover the steps in %s: %w", config.Dir, err), r.journal.close())
	}
	r.ctx, r.close = context.WithCancel(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	for a := range r.alive {
		r.tasks.Go(func() { r.publish(a, r.store(a, r.resume(a), false)) })
	}
	r.tasks.Go(r.maintain)
	return r, nil
}

// load brings the runs that are not over into memory.
func (r *Runner) load() error {
	var slots []string
	err := r.journal.scan("", func(run *run) bool {
		if run.active() {
			r.runs[run.id] = run
		}
		for a := range run.live {
			slots = append(slots, a.Slot)
		}
		return true
	})
	if err != nil {
		return err
	}
	r.pool, err = supervise.OpenPool(r.path("supervisors"), limits.SupervisorIdle, slots)
	return err
}

// alive yields the attempts, of all runs, that have no result.
func (r *Runner) alive(yield func(*attempt) bool) {
	for _, run := range r.runs {
		for a := range run.live {
			if !yield(a) {
				return
			}
		}
	}
}

// Close leaves running commands to their supervisors, for the next Runner to find.
func (r *Runner) Close() error {
	r.mu.Lock()
	r.close()
	r.mu.Unlock()
	r.tasks.Wait()
	r.pool.Close()
	return r.journal.close()
}

const (
	outputDir  = "output"
	scratchDir = "scratch"
)

func (r *Runner) path(names ...string) string {
	return filepath.Join(r.config.Dir, filepath.Join(names...))
}

// maintain flushes the journal and applies the retention rules.
func (r *Runner) maintain() {
	var flush <-chan time.Time
	tidy := time.NewTimer(time.Minute)
	for {
		var err error
		select {
		case <-r.ctx.Done():
			return
		case <-r.journal.changed:
			if flush == nil {
				flush = time.After(limits.JournalFlush)
			}
		case <-flush:
			flush, err = nil, r.unload()
		case <-r.tidy:
			tidy.Reset(0)
		case <-tidy.C:
			err = r.retain(defaultRetention)
			tidy.Reset(10 * time.Minute)
		}
		if err != nil {
			r.config.Logger.Error("cannot maintain the step journal", "error", err)
		}
	}
}

// unload flushes the journal, and drops from memory the runs that are over.
func (r *Runner) unload() error {
	if err := r.journal.sync(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, run := range r.runs {
		if !run.active() && !r.journal.pending(id) {
			delete(r.runs, id)
		}
	}
	return nil
}
