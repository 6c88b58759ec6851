// Billing upgrades a service that keeps its transactions in memory, on three hosts and under load,
// and fails if one transaction does. `make demo-billing` builds what it needs and runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	hosts, dispatchers, callers = 3, 2, 100
	timeout                     = 3 * time.Minute
)

type demo struct {
	*devcluster.Cluster
	bin, files string
	ports      []io.Closer
	proxies    []*devcluster.Node
}

func main() {
	var d demo
	flag.StringVar(&d.bin, "bin", "bin", "the folder that make builds into")
	flag.StringVar(&d.files, "files", "examples/billing", "the folder with the pool and the workflows")
	flag.Parse()
	if err := d.run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}

func (d *demo) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if d.bin, err = filepath.Abs(d.bin); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "muster-billing-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if d.Cluster, err = devcluster.Start(ctx, devcluster.Options{Binary: filepath.Join(d.bin, "muster"), Dir: dir, Servers: 3, Hosts: hosts}); err != nil {
		return err
	}
	defer d.cleanUp()
	if err := d.install(ctx); err != nil {
		return err
	}
	routes, err := d.openRoutes(ctx)
	if err != nil {
		return err
	}
	return d.upgrade(ctx, routes)
}

func (d *demo) freePort() (string, error) {
	port, reservation, err := devcluster.ReservePort()
	if err == nil {
		d.ports = append(d.ports, reservation)
	}
	return port, err
}

func (d *demo) install(ctx context.Context) error {
	for _, host := range d.Hosts {
		port, err := d.freePort()
		if err != nil {
			return err
		}
		if err := d.muster(ctx, "host", "label", host.Name, "billing_port="+port); err != nil {
			return err
		}
	}
	if err := d.release(ctx, "install.yaml", "1"); err != nil {
		return err
	}
	return d.muster(ctx, "pool", "apply", "-f", filepath.Join(d.files, "pool.yaml"))
}

func (d *demo) release(ctx context.Context, workflow, version string) error {
	return d.muster(ctx, "run", "start", filepath.Join(d.files, workflow), "--on", "role=web",
		"-p", "program="+filepath.Join(d.bin, "billing-service"), "-p", "version="+version)
}

// openRoutes starts the dispatchers, and a router in this process.
func (d *demo) openRoutes(ctx context.Context) ([]route, error) {
	router, err := d.Client.NewRouter(ctx, "billing")
	if err != nil {
		return nil, err
	}
	routes := []route{{"http://billing", router.Transport(nil)}}
	for i := range dispatchers {
		port, err := d.freePort()
		if err != nil {
			return nil, err
		}
		proxy := &devcluster.Node{LogFile: d.Path(fmt.Sprintf("dispatcher-%d.log", i+1)), Argv: []string{
			filepath.Join(d.bin, "muster"), "dispatch", "billing", "--context", d.ContextFile(), "--listen", "127.0.0.1:" + port,
		}}
		if d.proxies = append(d.proxies, proxy); proxy.Start() != nil {
			return nil, errors.New("cannot start a dispatcher")
		}
		for !strings.Contains(proxy.LogTail(1), "serving") {
			if time.Sleep(20 * time.Millisecond); ctx.Err() != nil || !proxy.Running() {
				return nil, fmt.Errorf("a dispatcher did not start: %s", proxy.LogTail(5))
			}
		}
		routes = append(routes, route{"http://127.0.0.1:" + port, &http.Transport{MaxIdleConnsPerHost: callers}})
	}
	return routes, nil
}

func (d *demo) upgrade(ctx context.Context, routes []route) error {
	fmt.Printf("\n%d transactions are now open at all times, through %d dispatchers and the Go library.\n", callers, dispatchers)
	var (
		load    traffic
		running sync.WaitGroup
	)
	calling, hangUp := context.WithCancel(ctx)
	running.Go(func() { load.run(calling, callers, routes) })
	err := errors.Join(d.release(ctx, "upgrade.yaml", "2"), d.muster(ctx, "pool", "show", "billing"))
	hangUp()
	running.Wait()

	fmt.Printf("\n%-22s %9s %9s\n", "transactions", "version 1", "version 2")
	for _, flow := range flows {
		done := load.done[flow.name]
		if fmt.Printf("%-22s %9d %9d\n", flow.name, done["1"], done["2"]); done["1"] == 0 || done["2"] == 0 {
			err = errors.Join(err, fmt.Errorf("one of the versions served no %s", flow.name))
		}
	}
	fmt.Printf("%-22s %9d\n", "failed", len(load.failures))
	return errors.Join(err, errors.Join(load.failures[:min(len(load.failures), 5)]...))
}

func (d *demo) cleanUp() {
	for _, proxy := range d.proxies {
		proxy.Stop()
	}
	for _, host := range d.Hosts {
		stop := exec.Command("sh", "-c", `kill "$(cat billing.pid)"`)
		stop.Dir = host.WorkDir
		_ = stop.Run() // After a failure some are not running.
	}
	d.Stop()
	for _, port := range d.ports {
		port.Close()
	}
}

// muster shows a command, and runs it.
func (d *demo) muster(ctx context.Context, args ...string) error {
	fmt.Println("\n$ muster", strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, filepath.Join(d.bin, "muster"), append(args, "--context", d.ContextFile())...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
