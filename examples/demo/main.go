// Demo upgrades an application on five hosts, in lockstep and under a lock, and kills the leader
// in the middle of it. `make demo` builds what it needs and runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	servers, hosts         = 3, 5
	oldVersion, newVersion = "1.0", "2.0"
	timeout                = 2 * time.Minute
)

type demo struct {
	*devcluster.Cluster
	// bin holds muster and both releases of the greeter.
	bin, workflow string
}

func main() {
	var d demo
	flag.StringVar(&d.bin, "bin", "bin", "the folder that make builds into")
	flag.StringVar(&d.workflow, "workflow", "examples/demo/upgrade.yaml", "the upgrade")
	flag.Parse()
	started := time.Now()
	if err := d.run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
	heading("Done and cleaned up in %.1f s", time.Since(started).Seconds())
}

func (d *demo) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if d.bin, err = filepath.Abs(d.bin); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "muster-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	heading("Starting %d servers and %d agents", servers, hosts)
	d.Cluster, err = devcluster.Start(ctx, devcluster.Options{Binary: filepath.Join(d.bin, "muster"), Dir: dir, Servers: servers, Hosts: hosts})
	if err != nil {
		return err
	}
	defer d.Stop()
	defer d.stopGreeters()
	for _, scene := range []func(context.Context) error{d.install, d.upgrade, d.verify, d.killAgent} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

// install puts the old release on every host, as if it had been there all along.
func (d *demo) install(ctx context.Context) error {
	if err := d.muster(ctx, "status").Run(); err != nil {
		return err
	}
	for _, host := range d.Hosts {
		for _, name := range []string{"greeter", "greeterctl"} {
			if err := os.Symlink(filepath.Join(d.bin, "greeter-"+oldVersion), filepath.Join(host.WorkDir, name)); err != nil {
				return err
			}
		}
	}
	heading("Every host runs greeter %s", oldVersion)
	return d.muster(ctx, "exec", "--on", "all", "--", "sh", "-c", "./greeter start && ./greeter greet").Run()
}

func (d *demo) killAgent(ctx context.Context) error {
	victim := d.Hosts[hosts-1]
	heading("Killing the agent on %s", victim.Name)
	before, err := d.Client.Status(ctx)
	if err != nil {
		return err
	}
	killed := time.Now()
	victim.Kill()
	for _, err := range d.Client.Watch(ctx, &api.WatchRequest{Topic: api.Event_host, Key: victim.Name, After: &before.Revision}) {
		if err != nil {
			return err
		}
		host, err := d.Client.Host(ctx, victim.Name)
		if err != nil {
			return err
		}
		fmt.Printf("%s is %s after %v: %s\n", host.Name, host.Status, since(killed), host.History[len(host.History)-1].Reason)
		if host.Status == api.Host_Down {
			break
		}
	}
	return d.muster(ctx, "host", "list").Run()
}

// stopGreeters ends the daemons, which outlive the steps and the agents that started them.
func (d *demo) stopGreeters() {
	for _, host := range d.Hosts {
		stop := exec.Command("./greeterctl", "stop")
		stop.Dir = host.WorkDir
		_ = stop.Run() // After a failure some are not running.
	}
}

// muster shows a command, and prepares to run it.
func (d *demo) muster(ctx context.Context, args ...string) *exec.Cmd {
	shown := "\n$ muster"
	for _, arg := range args {
		if strings.Contains(arg, " ") {
			arg = "'" + arg + "'"
		}
		shown += " " + arg
	}
	fmt.Println(shown)
	cmd := exec.CommandContext(ctx, filepath.Join(d.bin, "muster"), args...)
	cmd.Env = append(os.Environ(), "MUSTER_CONTEXT="+d.ContextFile(), "PATH="+d.bin+":"+os.Getenv("PATH"))
	// Through a pipe, so that live progress does not draw over the narration.
	cmd.Stdout = struct{ io.Writer }{os.Stdout}
	cmd.Stderr = cmd.Stdout
	return cmd
}

func heading(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }
