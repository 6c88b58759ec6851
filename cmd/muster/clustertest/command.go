package clustertest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// Process is a muster command that has been started. It is killed when its test ends.
type Process struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// Result is what a command printed, and how it ended.
type Result struct {
	Stdout, Stderr string
	Code           int
	t              testing.TB
	command        string
}

// Launch starts the binary with extra environment variables, and with no context of the user's.
func Launch(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	p := &Process{Cmd: exec.CommandContext(Context(t), binary, args...), t: t, done: make(chan struct{})}
	p.Env = append(append(os.Environ(), "MUSTER_CONTEXT=", "XDG_CONFIG_HOME="+t.TempDir()), env...)
	// A descendant may outlive the command, and keep its pipes open.
	p.Stdout, p.Stderr, p.WaitDelay = &p.stdout, &p.stderr, time.Second
	Check(t, p.Start())
	go func() {
		defer close(p.done)
		_ = p.Cmd.Wait() // Wait reports the exit code.
	}()
	t.Cleanup(func() { <-p.done })
	return p
}

// Run runs the binary with no cluster.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Launch(t, nil, args...).Wait()
}

// Launch starts a command as the cluster's admin.
func (c *Cluster) Launch(args ...string) *Process {
	c.t.Helper()
	return Launch(c.t, []string{"MUSTER_CONTEXT=" + c.ContextFile()}, args...)
}

// Run runs a command as the cluster's admin.
func (c *Cluster) Run(args ...string) Result {
	c.t.Helper()
	return c.Launch(args...).Wait()
}

// Output returns what the command has printed so far, to standard output and then standard error.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// AwaitOutput waits until the command has printed text.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	Eventually(p.t, func() error { return Want(strings.Contains(p.Output(), text), "no %q in:\n%s", text, p.Output()) })
}

// Wait waits for the command's end. Its code is -1 if a signal ended it.
func (p *Process) Wait() Result {
	<-p.done
	return Result{p.stdout.String(), p.stderr.String(), p.ProcessState.ExitCode(), p.t, strings.Join(p.Args[1:], " ")}
}

// Expect ends the test unless the command exited with code and printed each of texts.
func (r Result) Expect(code int, texts ...string) Result {
	r.t.Helper()
	ok := r.Code == code
	for _, text := range texts {
		ok = ok && strings.Contains(r.Stdout+r.Stderr, text)
	}
	if !ok {
		r.t.Fatalf("muster %s: want exit %d and %q; got exit %d and:\n%s%s", r.command, code, texts, r.Code, r.Stdout, r.Stderr)
	}
	return r
}

// Decode reads a command's standard output as JSON.
func Decode[T any](r Result) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		r.t.Fatalf("muster %s: %v in:\n%s%s", r.command, err, r.Stdout, r.Stderr)
	}
	return value
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
