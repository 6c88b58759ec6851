package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

const (
	haproxy = "HAProxy"
	traefik = "Traefik"

	proxyWorkers     = 3
	proxyConnections = 64
	pinCount         = 1_000_000
)

// HAProxy hashes the same header as Muster. Traefik cannot, and goes round-robin. Both add
// X-Forwarded-For, keep their connections to the workers, and check them every second.
const (
	haproxyConfig = `global
  nbthread 1
defaults
  mode http
  timeout connect 3s
  timeout client 5m
  timeout server 5m
listen pool
  bind %s
  balance hdr(X-Txn)
  option forwardfor
  server a %s check inter 1s
  server b %s check inter 1s
  server c %s check inter 1s
`
	traefikConfig = `http:
  routers:
    pool: {rule: "PathPrefix(\"/\")", service: pool}
  services:
    pool:
      loadBalancer:
        healthCheck: {path: /, interval: 1s}
        servers: [{url: "http://%s"}, {url: "http://%s"}, {url: "http://%s"}]
`
	// The requests are made ahead, since wrk shares its core with the workers.
	wrkScript = `local requests, n = {}, 0
function init(args)
  for i = 1, 4096 do requests[i] = wrk.format(args[1], "/confirm", {["X-Txn"] = "txn-" .. i}, args[2]) end
end
function request()
  n = n % #requests + 1
  return requests[n]
end
`
)

// proxy is one system's, running on a core of its own.
type proxy struct {
	system string
	*devcluster.Node
}

// dispatchBed is a pool with its workers. wrk and the workers share every core but the proxies'.
type dispatchBed struct {
	*bench
	*processes
	fleet      *devcluster.Cluster
	workers    []string
	own, other []string
}

func dispatch(ctx context.Context, b *bench) error {
	if runtime.NumCPU() < 2 {
		return errors.New("it needs two cores")
	}
	d := &dispatchBed{bench: b, own: []string{"taskset", "-c", "0"}, other: []string{"taskset", "-c", fmt.Sprint("1-", runtime.NumCPU()-1)}}
	var (
		ports [][]string
		err   error
	)
	if d.processes, ports, err = newProcesses(b.folder("dispatch"), 4, proxyWorkers); err != nil {
		return err
	}
	defer d.kill()
	if d.fleet, err = startFleet(ctx, b, 0); err != nil {
		return err
	}
	defer d.fleet.Kill()

	spec := &api.PoolSpec{Name: "bench", Codes: []*api.PoolCode{
		{Name: "link", From: []string{"header:X-Link-Id"}, Issuer: api.PoolCode_worker, Number: &api.CodeNumber{LastDigits: 1}},
		{Name: "txn", From: []string{"header:X-Txn"}},
	}}
	for i, port := range ports[0] {
		d.workers = append(d.workers, net.JoinHostPort(loopback, port))
		spec.Workers = append(spec.Workers, &api.WorkerSpec{Number: uint32(i + 1), Address: d.workers[i]})
	}
	if err := serve(ctx, d.nodes[0], d.other, append([]string{filepath.Join(b.bin, "worker")}, d.workers...)...); err != nil {
		return err
	}
	if _, err := d.fleet.Client.ApplyPool(ctx, spec); err != nil {
		return err
	}
	proxies, err := d.startProxies(ctx)
	if err != nil {
		return err
	}
	for _, request := range [][]string{{"GET"}, {"POST", `{"subscriber":"15550100","amount":"1.00"}`}} {
		if err := d.proxied(ctx, proxies, request); err != nil {
			return err
		}
	}
	return d.library(ctx, proxies[0].Node)
}

// serve starts a process on the given cores, and waits until its address answers.
func serve(ctx context.Context, node *devcluster.Node, cores []string, argv ...string) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if node.Argv = slices.Concat(cores, argv); node.Start() != nil {
		return fmt.Errorf("cannot start %v", node.Argv)
	}
	return await(ctx, 50*time.Millisecond, func() error {
		response, err := (&http.Client{Timeout: time.Second}).Get("http://" + node.Address)
		if err == nil {
			if response.Body.Close(); response.StatusCode == http.StatusOK {
				return nil
			}
		}
		return fmt.Errorf("%s does not answer: %s", argv[0], node.LogTail(5))
	})
}

// startProxies returns Muster's first.
func (d *dispatchBed) startProxies(ctx context.Context) (proxies []proxy, err error) {
	ours, ha, tr := d.nodes[1], d.nodes[2], d.nodes[3]
	haFile, trFile := filepath.Join(ha.DataDir, "haproxy.cfg"), filepath.Join(tr.DataDir, "pool.yaml")
	if err := errors.Join(
		os.WriteFile(haFile, fmt.Appendf(nil, haproxyConfig, ha.Address, d.workers[0], d.workers[1], d.workers[2]), 0o600),
		os.WriteFile(trFile, fmt.Appendf(nil, traefikConfig, d.workers[0], d.workers[1], d.workers[2]), 0o600),
	); err != nil {
		return nil, err
	}
	for _, p := range []struct {
		proxy
		argv []string
	}{
		{proxy{muster, ours}, []string{filepath.Join(d.bin, "muster"), "dispatch", "bench", "--context", d.fleet.ContextFile(), "--listen", ours.Address}},
		{proxy{haproxy, ha}, []string{d.program("haproxy"), "-db", "-f", haFile}},
		{proxy{traefik, tr}, []string{
			d.program("traefik"), "--entryPoints.web.address=" + tr.Address, "--providers.file.filename=" + trFile,
			"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		}},
	} {
		if d.need(p.system, p.argv[0]) != nil {
			continue
		}
		if err := serve(ctx, p.Node, d.own, p.argv...); err != nil {
			return nil, err
		}
		proxies = append(proxies, p.proxy)
	}
	return proxies, nil
}

// program looks on the PATH, and then beside muster.
func (d *dispatchBed) program(name string) string {
	path, _ := exec.LookPath(name)
	return cmp.Or(path, filepath.Join(d.bin, name))
}

var wrkTotal = regexp.MustCompile(`(?s)(\d+) requests in .*Requests/sec:\s*([\d.]+)`)

func (d *dispatchBed) proxied(ctx context.Context, proxies []proxy, request []string) error {
	name := fmt.Sprintf("proxied %ss, one core, %d connections", request[0], proxyConnections)
	if !d.wants(name) {
		return nil
	}
	rates := d.add(row{name: name, unit: "/s", targets: map[string]float64{haproxy: 0.7, traefik: 2.5}})
	costs := d.add(row{name: name + ": CPU time for each", unit: "µs", lowerIsBetter: true})
	script := filepath.Join(d.processes.dir, "requests.lua")
	if err := os.WriteFile(script, []byte(wrkScript), 0o600); err != nil {
		return err
	}
	return interleave(d.bench, proxies, func(p proxy) error {
		if err := d.need("wrk", d.program("wrk")); err != nil {
			return err
		}
		argv := slices.Concat(d.other, []string{
			d.program("wrk"), "-t1", fmt.Sprint("-c", proxyConnections), fmt.Sprintf("-d%ds", max(int(d.duration.Seconds()), 1)), "--timeout", "30s", "-s", script, "http://" + p.Address, "--",
		}, request)
		before := cpuTime(p.Pid)
		output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
		after := cpuTime(p.Pid)
		total := wrkTotal.FindSubmatch(output)
		if err != nil || total == nil || regexp.MustCompile(`Non-2xx|Socket errors`).Match(output) {
			return errors.Join(err, fmt.Errorf("wrk against %s:\n%s", p.system, output))
		}
		count, _ := strconv.ParseFloat(string(total[1]), 64)
		perSecond, _ := strconv.ParseFloat(string(total[2]), 64)
		rates.record(p.system, perSecond)
		costs.record(p.system, float64((after-before).Microseconds())/count)
		return nil
	})
}

// library routes in this process, first with no pins, and then with a million that it makes itself.
func (d *dispatchBed) library(ctx context.Context, dispatcher *devcluster.Node) error {
	router, err := d.fleet.Client.NewRouter(ctx, "bench")
	if err != nil {
		return err
	}
	defer router.Close()
	if err := d.routes(ctx, router, "a route in the library"); err != nil || !d.wants("a million pins") {
		return err
	}

	// A code that rides along with that of another worker than its own is pinned.
	var (
		next    atomic.Int64
		pinning errgroup.Group
	)
	began := time.Now()
	for range 1024 {
		pinning.Go(func() error {
			for n := next.Add(1); n <= pinCount; n = next.Add(1) {
				rider := client.Code{Name: "txn", Value: fmt.Sprint("txn-", n)}
				own, err := router.Route(ctx, rider)
				if err == nil {
					_, err = router.Route(ctx, rider, client.Code{Name: "link", Value: fmt.Sprint(own.Worker%proxyWorkers + 1)})
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = pinning.Wait()
	took := time.Since(began)
	if pool, readErr := d.fleet.Client.Pool(ctx, "bench"); err != nil || pool.GetPins() != pinCount {
		return errors.Join(err, readErr, fmt.Errorf("the pool has %d pins", pool.GetPins()))
	}
	fmt.Printf("made a million pins in %.1f s\n", took.Seconds())
	memory := func(of string) *row {
		return d.add(row{name: "a million pins: peak memory of " + of, unit: "MiB", lowerIsBetter: true, atMost: new(256.0)})
	}
	if err := errors.Join(recordPeakMemory(memory("a server"), d.fleet.Servers...), recordPeakMemory(memory("a dispatcher"), dispatcher)); err != nil {
		return err
	}
	return d.routes(ctx, router, "a million pins: a route in the library, among 4,096 of them")
}

func (d *dispatchBed) routes(ctx context.Context, router *client.Router, name string) error {
	if !d.wants(name) {
		return nil
	}
	const count = 4 << 20
	codes := make([]string, 4096)
	for i := range codes {
		codes[i] = fmt.Sprint("txn-", i+1)
	}
	times := d.add(row{name: name, unit: "ns", lowerIsBetter: true, atMost: new(100.0)})
	for range d.rounds {
		began := time.Now()
		for i := range count {
			if _, err := router.Route(ctx, client.Code{Name: "txn", Value: codes[i%len(codes)]}); err != nil {
				return err
			}
		}
		times.record(muster, float64(time.Since(began))/count)
	}
	return nil
}
