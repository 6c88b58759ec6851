package devcluster

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// stopTimeout is how long a node gets to stop by itself.
const stopTimeout = 10 * time.Second

// Node is one server or agent, as cluster.json describes it. Nothing restarts it but Start.
type Node struct {
	Name string `json:"name"`
	// Pid is that of its latest start.
	Pid int `json:"pid"`
	// Address and Netconf are a server's; WorkDir, where steps run, an agent's.
	Address string `json:"address,omitempty"`
	Netconf string `json:"netconf,omitempty"`
	WorkDir string `json:"work_dir,omitempty"`
	DataDir string `json:"data_dir"`
	LogFile string `json:"log"`
	// Argv starts the node again as it was.
	Argv []string `json:"argv"`

	env     []string
	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

// Start runs the node, with any extra flags for this start only. It does not wait for it to be ready.
func (n *Node) Start(extra ...string) error {
	if n.Running() {
		return fmt.Errorf("%s is running", n.Name)
	}
	log, err := os.OpenFile(n.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(n.Argv[0], slices.Concat(n.Argv[1:], extra)...)
	cmd.Stdout, cmd.Stderr, cmd.Env, cmd.SysProcAttr = log, log, append(os.Environ(), n.env...), childAttributes()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", n.Name, err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // Being killed is what these nodes are for; the log says how any other end came.
	}()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.Pid, n.process, n.exited = cmd.Process.Pid, cmd.Process, exited
	return nil
}

// Running reports whether the process that Start last started is alive, even if frozen.
func (n *Node) Running() bool {
	select {
	case <-n.Exited():
		return false
	default:
		return true
	}
}

// Exited is closed once the node is not running.
func (n *Node) Exited() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.exited == nil {
		n.exited = make(chan struct{})
		close(n.exited)
	}
	return n.exited
}

// Signal does nothing to a node that is not running.
func (n *Node) Signal(signal syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		_ = n.process.Signal(signal)
	}
}

// Kill is kill -9, and waits for the end.
func (n *Node) Kill() {
	n.Signal(syscall.SIGKILL)
	<-n.Exited()
}

// Freeze stops the process where it is, with its connections open.
func (n *Node) Freeze() { n.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (n *Node) Thaw() { n.Signal(syscall.SIGCONT) }

// Stop is a planned stop, and waits for the end.
func (n *Node) Stop() {
	n.Signal(syscall.SIGTERM)
	n.Thaw()
	select {
	case <-n.Exited():
	case <-time.After(stopTimeout):
		n.Kill()
	}
}

// LogTail returns the last lines that the node has logged.
func (n *Node) LogTail(lines int) string {
	data, _ := os.ReadFile(n.LogFile)
	all := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
