package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
)

var steps = []string{"check", "uninstall", "download", "install", "start", "verify"}

// upgrade kills the leader while every host is inside the download step.
func (d *demo) upgrade(ctx context.Context) error {
	downloading, proceed := make(chan struct{}, hosts), make(chan struct{})
	releases := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case downloading <- struct{}{}:
		default:
		}
		<-proceed
		http.FileServer(http.Dir(d.bin)).ServeHTTP(w, r)
	}))
	defer releases.Close()
	serveDownloads := sync.OnceFunc(func() { close(proceed) })
	defer serveDownloads()

	heading("Upgrading to %s in %d steps, under a lock", newVersion, len(steps))
	run := d.muster(ctx, "lock", "run", "greeter/upgrade", "--", "muster", "run", "start", d.workflow, "--on", "role=web",
		"-p", "version="+newVersion, "-p", "releases="+releases.URL, "-p", "journal="+d.Path("journal"))
	before, err := d.Client.Status(ctx)
	if err != nil {
		return err
	}
	go d.narrate(ctx, before.Revision)
	ended := make(chan error, 1)
	go func() { ended <- run.Run() }()
	for range hosts {
		select {
		case <-downloading:
		case err := <-ended:
			return errors.Join(errors.New("the upgrade ended before its download"), err)
		}
	}
	if err := d.killLeader(ctx); err != nil {
		return err
	}
	serveDownloads()
	return <-ended
}

// narrate prints each step as it opens, up to the last. Its watch goes on through the takeover.
func (d *demo) narrate(ctx context.Context, after uint64) {
	opened := 0
	for event, err := range d.Client.Watch(ctx, &api.WatchRequest{Topic: api.Event_run, After: &after}) {
		if err != nil {
			return
		}
		if event.Kind == "step" {
			opened++
			fmt.Printf("  step %d of %d: %s\n", opened, len(steps), event.Detail)
		}
		if opened == len(steps) {
			return
		}
	}
}

// killLeader measures the takeover as a user feels it: from the kill to the next write that succeeds.
func (d *demo) killLeader(ctx context.Context) error {
	session, err := d.Client.NewSession(ctx)
	if err != nil {
		return err
	}
	old, err := d.Leader(ctx)
	if err != nil {
		return err
	}
	killed := time.Now()
	old.Kill()
	if _, err := session.Lock(ctx, "demo/probe"); err != nil {
		return err
	}
	gap := since(killed)
	successor, err := d.Leader(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("\n>> kill -9 %s, the leader, in the middle of the download.\n>> %s took over, and committed a write %v after the kill.\n\n", old.Name, successor.Name, gap)
	return session.Close(ctx)
}

// verify believes only the files that the steps wrote, and the daemons themselves.
func (d *demo) verify(ctx context.Context) error {
	heading("Verifying")
	journal, err := os.ReadFile(d.Path("journal"))
	if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSpace(string(journal)), "\n")
	if len(lines) != len(steps)*hosts {
		return fmt.Errorf("%d steps ran, not %d:\n%s", len(lines), len(steps)*hosts, journal)
	}
	for i, step := range steps {
		for _, host := range d.Hosts {
			if !slices.Contains(lines[i*hosts:(i+1)*hosts], step+" "+host.Name) {
				return fmt.Errorf("%s ran %s out of step:\n%s", host.Name, step, journal)
			}
		}
	}
	fmt.Printf("Each of the %d steps ran once on each host, and ended on all before the next ended on any.\n", len(steps))
	return d.muster(ctx, "exec", "--on", "all", "--", "sh", "-c", "./greeter greet | grep -F "+newVersion).Run()
}
