package lockcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/supervise"
)

// Exit codes, besides the command's own. The last two are a shell's.
const (
	exitNotAcquired = 75
	exitLost        = 76
	exitNotRunnable = 126
	exitNotFound    = 127
)

const (
	// gracesPerTTL sets the time from TERM to the deadline. A longer grace would leave less of
	// the lease for riding out an outage.
	gracesPerTTL = 5
	// releaseWait is how long the wrapper tries to release a lock, whose lease ends it anyway.
	releaseWait = 3 * time.Second
)

// A lockedRun is one `muster lock run`.
type lockedRun struct {
	cmd                         *cobra.Command
	name                        string
	ttl, wait, minHold, maxHold time.Duration
	limit, priority             uint32
}

func run() *cobra.Command {
	r := &lockedRun{}
	r.cmd = &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Wait for a lock, run a command, and release the lock. If the lock is lost, the command and every
process that it started are gone before anyone else can hold it. The command gets MUSTER_FENCING_TOKEN.

The exit code is the command's; or 75 if the lock was never obtained, and 76 if it was lost.`,
		Example: "  muster lock run db/backup --wait 0 --min-hold 5m -- ./backup.sh",
		Args:    r.check,
		RunE:    func(_ *cobra.Command, args []string) error { r.name = args[0]; return r.execute(args[1:]) },
	}
	flags := r.cmd.Flags()
	flags.DurationVar(&r.ttl, "ttl", limits.DefaultSessionTTL, "the lease: how long the lock stays taken if this machine dies")
	flags.DurationVar(&r.wait, "wait", 0, "give up after this long; 0 tries once (default for ever)")
	flags.DurationVar(&r.maxHold, "max-hold", 0, "stop the command once it has had the lock for this long")
	flags.DurationVar(&r.minHold, "min-hold", 0, "keep the lock for this long, even if the command ends sooner")
	flags.Uint32Var(&r.limit, "limit", 1, "how many may hold the lock at once")
	flags.Uint32Var(&r.priority, "priority", 0, "pre-empt a holder that gave a lower priority, and yield to a higher one")
	return r.cmd
}

func (r *lockedRun) given(flag string) bool { return r.cmd.Flags().Changed(flag) }

func (r *lockedRun) check(cmd *cobra.Command, args []string) error {
	switch {
	case cmd.ArgsLenAtDash() != 1 || len(args) < 2:
		return errors.New("give the lock's name, then --, then the command")
	case r.wait < 0 || r.minHold < 0:
		return errors.New("--wait and --min-hold cannot be negative")
	case r.given("max-hold") && r.maxHold <= r.minHold:
		return fmt.Errorf("--max-hold must be above %v", r.minHold)
	case r.limit == 0:
		return errors.New("--limit must be at least 1")
	}
	return limits.CheckDuration("--ttl", r.ttl, limits.MinSessionTTL, limits.MaxSessionTTL)
}

func (r *lockedRun) execute(argv []string) error {
	if err := supervise.Supported(); err != nil {
		return err
	}
	// A command that cannot start should not queue, let alone pre-empt.
	if _, err := exec.LookPath(argv[0]); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &cli.ExitError{Code: exitNotFound, Err: err}
	} else if err != nil {
		return &cli.ExitError{Code: exitNotRunnable, Err: err}
	}
	c, err := cli.Connect(r.cmd)
	if err != nil {
		return notAcquired(err)
	}
	defer c.Close()
	session, lock, err := r.acquire(c)
	if err != nil {
		return notAcquired(err)
	}
	defer func() {
		deadline, _ := lock.Deadline()
		closeSession(session, min(releaseWait, time.Until(deadline)))
	}()
	return r.hold(lock, argv)
}

// notAcquired gives exit code 75 to the failures that another try might not meet.
func notAcquired(err error) error {
	code := api.AsError(err).GetCode()
	if code.Transient() || slices.Contains([]api.Error_Code{api.Error_held, api.Error_cancelled, api.Error_session_expired, api.Error_preempted}, code) {
		return &cli.ExitError{Code: exitNotAcquired, Err: err}
	}
	return err
}

func closeSession(session *client.Session, patience time.Duration) {
	if session.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := session.Close(ctx); err != nil {
		cli.Remarkf("muster: the cluster did not confirm the release; the lock is free within %v anyway", session.TTL())
	}
}

// acquire queues again if an outage or a freeze outlasts the lease during the wait.
func (r *lockedRun) acquire(c *client.Client) (*client.Session, *client.Lock, error) {
	ctx, take := r.cmd.Context(), (*client.Session).Lock
	once := r.given("wait") && r.wait == 0
	if once {
		take = (*client.Session).TryLock
	} else if r.given("wait") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.wait, api.Errorf(api.Error_held, "--wait %v is over", r.wait))
		defer cancel()
	}
	options := []client.LockOption{client.Limit(r.limit)}
	if r.given("max-hold") {
		options = append(options, client.MaxHold(r.maxHold))
	}
	if r.given("priority") {
		options = append(options, client.Priority(r.priority))
	}
	if cli.IsTerminal(os.Stderr) {
		defer time.AfterFunc(time.Second, func() { cli.Remarkf("Waiting for the lock; `muster lock show %s` says who has it.", r.name) }).Stop()
	}
	for {
		session, err := c.NewSession(ctx, client.TTL(r.ttl))
		if err == nil {
			var lock *client.Lock
			if lock, err = take(session, ctx, r.name, options...); err == nil {
				return session, lock, nil
			}
			closeSession(session, releaseWait)
		}
		if again := errors.Is(err, client.ErrSessionExpired) || api.AsError(err).GetCode().Transient(); !again || once || ctx.Err() != nil {
			return nil, nil, err
		}
		cli.Remarkf("muster: %v; queueing for %s again", err, r.name)
	}
}

// hold runs the command, and returns when the lock may be released.
func (r *lockedRun) hold(lock *client.Lock, argv []string) error {
	heldEnough := time.After(r.minHold)
	signals, stop := forwardedSignals()
	defer stop()
	if err := context.Cause(r.cmd.Context()); err != nil {
		return notAcquired(err)
	}
	environment := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MUSTER_LOCK=") || strings.HasPrefix(variable, "MUSTER_FENCING_TOKEN=")
	})
	environment = append(environment, "MUSTER_LOCK="+r.name, fmt.Sprint("MUSTER_FENCING_TOKEN=", lock.Token()))

	// The loss is announced when it happens, since the command may take a while to stop.
	announce := sync.OnceFunc(func() {
		deadline, _ := lock.Deadline()
		cause := cmp.Or(lock.Err(), errors.New("its lease could not be renewed in time"))
		cli.Remarkf("muster: lost the lock %s: %v (deadline %s)", r.name, cause, deadline.Format("15:04:05.000"))
	})
	quiet := context.AfterFunc(lock.Context(), announce)
	result, err := supervise.Guard(lock.Context(), supervise.Command{Argv: argv, Env: environment}, lock, r.ttl/gracesPerTTL, signals)
	quiet()
	switch {
	case err != nil:
		return err
	case result.Outcome == supervise.NotStarted:
		return &cli.ExitError{Code: result.ExitCode, Err: errors.New(result.Error)}
	case result.Outcome == supervise.Lost:
		return &cli.ExitError{Code: exitLost, Err: errors.New("the command's supervisor was killed, and so the command was too")}
	case result.Outcome == supervise.Expired, result.Outcome == supervise.Stopped && lock.Err() != nil:
		announce()
		return &cli.ExitError{Code: exitLost}
	}
	select {
	case <-heldEnough:
	case <-lock.Context().Done():
	case <-r.cmd.Context().Done():
	case <-signals:
	}
	return &cli.ExitError{Code: result.ExitCode}
}

// forwardedSignals yields the signals that the command would not get by itself.
func forwardedSignals() (_ <-chan os.Signal, stop func()) {
	received, forwarded := make(chan os.Signal, 8), make(chan os.Signal, 8)
	supervise.Notify(received, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		for s := range received {
			if typed := s == syscall.SIGINT || s == syscall.SIGQUIT; !typed || !inForeground() {
				forwarded <- s
			}
		}
	}()
	return forwarded, func() {
		signal.Stop(received)
		close(received)
	}
}

// inForeground reports whether a terminal's Ctrl-C goes to this process's group, and so to the command.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
