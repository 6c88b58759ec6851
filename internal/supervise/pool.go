package supervise

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/internal/atomicfile"
)

// A Job is a command that runs to its end although its starter dies. It has no terminal and
// no input. If it exits with 0, what it has started lives on; otherwise the tree is ended.
type Job struct {
	ID      string // unique on this machine
	Command Command
	Timeout time.Duration // until TERM
	Grace   time.Duration // from TERM until the tree is gone
	Output  Output
}

// A Pool runs jobs. Starting a supervisor costs more than most commands do, so one whose
// job has left nothing behind is kept for the next.
//
// Each supervisor holds a lock on a record file in the pool's folder, and syncs its last
// result there before it answers. The starter stores a [Slot]'s name before it runs a job
// there, and that job's result before it runs another there, or else within the idle time.
type Pool struct {
	dir      string
	idleTime time.Duration

	mu   sync.Mutex
	idle []*Slot
}

// A Slot is a supervisor that is ready for a job.
type Slot struct {
	Name string

	pool      *Pool
	link      *link
	recorded  bool
	expiry    *time.Timer
	spent     bool // its supervisor takes no more jobs
	abandoned bool // its job is still running
}

// OpenPool uses the folder dir, and deletes the records in it but for those of the slots
// still to be recovered. A supervisor exits after idleTime without a job.
func OpenPool(dir string, idleTime time.Duration, recovering []string) (*Pool, error) {
	if err := errors.Join(Supported(), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains(recovering, entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return &Pool{dir: dir, idleTime: idleTime}, err
}

// Get returns a slot, which the caller must Release.
func (p *Pool) Get() (*Slot, error) {
	for s := p.takeIdle(); s != nil; s = p.takeIdle() {
		select {
		case <-s.link.replies: // it died while idle
			s.retire()
		default:
			return s, nil
		}
	}
	s := &Slot{Name: rand.Text(), pool: p}
	if err := s.spawn(); err != nil {
		_ = os.Remove(s.path())
		return nil, err
	}
	return s, nil
}

// Close ends the idle supervisors.
func (p *Pool) Close() {
	for s := p.takeIdle(); s != nil; s = p.takeIdle() {
		s.link.dismiss()
	}
}

func (p *Pool) takeIdle() *Slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	s := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	s.expiry.Stop()
	return s
}

func (s *Slot) path() string { return filepath.Join(s.pool.dir, s.Name) }

// spawn locks the record before the supervisor exists, and hands the lock over.
// So at no moment can a job be on its way to a supervisor whose record is free.
func (s *Slot) spawn() error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	file, err := os.OpenFile(s.path(), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", s.path(), err)
	}
	if s.link, err = spawn([]uintptr{null.Fd(), file.Fd(), null.Fd()}, &syscall.SysProcAttr{Setsid: true}); err != nil {
		return err
	}
	if err = writeRecord(file, record{PID: s.link.process.Pid}); err == nil {
		err = atomicfile.SyncDir(s.pool.dir)
	}
	if err != nil {
		s.link.dismiss()
	}
	return err
}

// Run runs one job. Closing stop ends it. If ctx ends first, Run
// returns its error and the job carries on, for [Pool.Recover] to find.
func (s *Slot) Run(ctx context.Context, job Job, stop <-chan struct{}) (Result, error) {
	job.Command.Env = append(slices.DeleteFunc(slices.Clone(job.Command.Env), isMark), markVariable+"="+job.ID)
	s.link.send(request{
		Start:    &task{ID: job.ID, Command: job.Command, Grace: job.Grace, Output: &job.Output},
		Deadline: now().add(job.Timeout + job.Grace),
	})
	for {
		select {
		case r, answered := <-s.link.replies:
			if !answered {
				// Until the supervisor is collected, its pid names its session and no other.
				hasMark := marked(job.ID)
				tree(func(p process) bool { return p.session == s.link.process.Pid || hasMark(p) }).kill()
			}
			s.spent, s.recorded = !r.Reusable, r.Recorded
			return r.Result, nil
		case <-stop:
			stop = nil
			s.link.send(request{Stop: true})
		case <-ctx.Done():
			s.abandoned = true
			return Result{}, ctx.Err()
		}
	}
}

// Recorded reports whether [Pool.Recover] would find the result that Run has just returned.
func (s *Slot) Recorded() bool { return s.recorded }

// Release gives up the slot, whose record may then be overwritten.
func (s *Slot) Release() {
	switch {
	case s.abandoned:
		go s.link.dismiss()
	case s.spent:
		s.retire()
	default:
		s.rest()
	}
}

func (s *Slot) rest() {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, s)
	s.expiry = time.AfterFunc(p.idleTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, s); i >= 0 {
			p.idle = slices.Delete(p.idle, i, i+1)
			s.retire()
		}
	})
}

func (s *Slot) retire() {
	go s.link.dismiss()
	s.pool.forget(s.Name)
}

// forget deletes a record once the starter has had time to store its result.
func (p *Pool) forget(slot string) {
	time.AfterFunc(p.idleTime, func() { _ = os.Remove(filepath.Join(p.dir, slot)) })
}
