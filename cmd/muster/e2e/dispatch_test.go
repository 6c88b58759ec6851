package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	ct "github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// poolWorker answers with its number, and the name of any code that it inherited.
type poolWorker struct {
	t       *testing.T
	number  int
	address string
	server  *http.Server
	sick    atomic.Bool
	// endStreams is closed to end the answers to /stream.
	endStreams chan struct{}
}

func (w *poolWorker) start() {
	listener, err := net.Listen("tcp", w.address)
	ct.Check(w.t, err)
	server := &http.Server{ReadHeaderTimeout: ct.Timeout, Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/healthz" && w.sick.Load():
			out.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path == "/crash":
			panic(http.ErrAbortHandler)
		case r.URL.Path == "/stream":
			out.(http.Flusher).Flush()
			<-w.endStreams
		}
		fmt.Fprint(out, w.number, r.Header.Get(client.InheritedHeader))
	})}
	w.server = server
	w.t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }()
}

// testPool is the pool p, with its workers running.
type testPool struct {
	*ct.Cluster
	t       *testing.T
	workers []*poolWorker
}

func startPool(t *testing.T, options devcluster.Options, workers int) *testPool {
	p := &testPool{Cluster: ct.Start(t, options), t: t}
	for number := range workers {
		p.workers = append(p.workers, &poolWorker{t: t, number: number + 1, address: ct.FreeAddress(t), endStreams: make(chan struct{})})
		p.workers[number].start()
	}
	return p
}

// apply makes the pool of the first workers, each on the host of its number if there is one.
func (p *testPool) apply(workers int, settings string) {
	file := "name: p\n" + settings + `
health: {path: /healthz, interval: 50ms, timeout: 1m}
initial: {path: /start}
codes:
  - {name: link, from: "query:link", issuer: worker, number: {last_digits: 1}}
  - {name: txn, from: ["query:txn", "json:txn"], issuer: external}
workers:`
	for i, w := range p.workers[:workers] {
		var host string
		if i < len(p.Hosts) {
			host = p.Hosts[i].Name
		}
		file += fmt.Sprintf("\n  - {number: %d, address: %q, host: %q}", w.number, w.address, host)
	}
	p.Run("pool", "apply", "-f", ct.WriteFile(p.t, "pool.yaml", file)).Expect(0, "WORKER")
}

func (p *testPool) awaitHealth(worker int, healthy bool) {
	p.t.Helper()
	ct.Eventually(p.t, func() error {
		pool, err := p.Client.Pool(ct.Context(p.t), "p")
		return ct.Want(err == nil && pool.Workers[worker-1].Healthy == healthy, "%v, %v", pool.GetWorkers(), err)
	})
}

// door is a way into the pool.
type door struct {
	*ct.Process
	t          *testing.T
	url, admin string
	via        http.RoundTripper
}

func (p *testPool) dispatcher(env ...string) door {
	address, admin := ct.FreeAddress(p.t), ct.FreeAddress(p.t)
	config := ct.WriteFile(p.t, "dispatch.yaml", "admin-listen: "+admin)
	process := ct.Launch(p.t, append([]string{"MUSTER_CONTEXT=" + p.ContextFile(), "MUSTER_LISTEN=" + address}, env...), "dispatch", "p", "--config", config)
	process.AwaitOutput("serving")
	return door{process, p.t, "http://" + address, "http://" + admin, &http.Transport{MaxIdleConnsPerHost: 32}}
}

func (p *testPool) library() (door, *client.Router) {
	router, err := p.Open().NewRouter(ct.Context(p.t), "p")
	ct.Check(p.t, err)
	return door{t: p.t, url: "http://p", via: router.Transport(nil)}, router
}

// try returns the worker's answer, or else the dispatcher's error with its delivery.
func (d door) try(method, url, body string) (string, error) {
	request, _ := http.NewRequestWithContext(d.t.Context(), method, url, strings.NewReader(body))
	request.Header.Set(client.InheritedHeader, "forged")
	response, err := (&http.Client{Transport: d.via, Timeout: ct.Timeout}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if code := response.Header.Get("Muster-Error"); code != "" {
		return code + " " + response.Header.Get("Muster-Delivery"), nil
	}
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}

func (d door) expect(target, want string) string {
	d.t.Helper()
	got, err := d.try(http.MethodPost, d.url+target, "")
	if err != nil || !regexp.MustCompile("^("+want+")$").MatchString(got) {
		d.t.Fatalf("%s got %q, %v; want %s", target, got, err, want)
	}
	return got
}

func (d door) awaitAdmin(path, want string) {
	d.t.Helper()
	ct.Eventually(d.t, func() error {
		got, err := d.try(http.MethodGet, d.admin+path, "")
		return ct.Want(strings.Contains(got, want), "%s gave %q, %v", path, got, err)
	})
}

// routeAll sends each of 200 codes through every door at once. They must all agree.
func routeAll(t *testing.T, path, prefix string, doors ...door) []string {
	t.Helper()
	answers := make([]string, 200)
	var all errgroup.Group
	all.SetLimit(16)
	for n := range answers {
		all.Go(func() error {
			got := make([]string, len(doors))
			var racing errgroup.Group
			for i, d := range doors {
				racing.Go(func() (err error) {
					got[i], err = d.try(http.MethodPost, d.url+path, fmt.Sprintf(`{"txn": "%s-%d"}`, prefix, n))
					return err
				})
			}
			err := racing.Wait()
			for _, answer := range got {
				if answers[n] = got[0]; answer != got[0] || strings.Contains(answer, " ") {
					return errors.Join(err, fmt.Errorf("%s-%d got %q", prefix, n, got))
				}
			}
			return err
		})
	}
	ct.Check(t, all.Wait())
	return answers
}

func TestDispatchersAgree(t *testing.T) {
	t.Parallel()
	p := startPool(t, devcluster.Options{Servers: 3}, 4)
	p.apply(3, "")
	edge := p.Via()
	edge.Token = strings.TrimSpace(p.Run("token", "create", "edge", "--role", "dispatcher").Expect(0).Stdout)
	edgeFile := ct.WriteFile(t, "edge.json", "")
	ct.Check(t, edge.Write(edgeFile))
	ct.Run(t, "pool", "drain", "p", "1", "--context", edgeFile).Expect(1, "needs the role operator")
	a, b := p.dispatcher("MUSTER_CONTEXT="+edgeFile), p.dispatcher()
	library, router := p.library()

	before := routeAll(t, "/", "live", a, b, library)
	// Only the codes of the given worker may move.
	expectMoves := func(stage, from string) {
		t.Helper()
		now := routeAll(t, "/", "live", a, b, library)
		for n := range now {
			if moved := now[n] != before[n]; moved != (before[n] == from) || moved && !strings.HasSuffix(now[n], "txn") {
				t.Fatalf("after %s, live-%d went from %q to %q", stage, n, before[n], now[n])
			}
		}
		before = now
	}
	for n := range 30 {
		a.expect(fmt.Sprint("/?link=71&txn=rider-", n), "1")
		[]door{b, library}[n%2].expect(fmt.Sprint("/?txn=rider-", n), "1")
	}

	p.workers[1].server.Close()
	expectMoves("a worker died", "2")
	b.expect("/?link=72", "[13]link")
	p.workers[1].start()
	p.awaitHealth(2, true)
	p.Leader().Kill()
	expectMoves("it returned, and the leader died", "")
	a.expect("/?link=72", "[13]link")
	a.expect("/?link=82", "2")
	if e := ct.Decode[struct {
		Worker int
		Reason string
	}](p.Run("pool", "explain", "p", "live-0", "-o", "json").Expect(0)); fmt.Sprint(e.Worker) != before[0][:1] || e.Reason == "" {
		t.Errorf("live-0 goes to %s, but explain says %+v", before[0], e)
	}

	p.apply(4, "")
	expectMoves("a worker was added", "")
	p.Run("pool", "drain", "p", "1", "--timeout", "200ms").Expect(1, "not empty yet")
	expectMoves("a drain began", "")
	if fresh := strings.Join(routeAll(t, "/start", "new", a, b, library), ""); strings.Contains(fresh, "1") || !strings.Contains(fresh, "4") {
		t.Errorf("with worker 1 draining and 4 new, new flows went to %s", fresh)
	}
	if route, err := router.Route(ct.Context(t), client.Code{Name: "link", Value: "91"}); err != nil || route.Address != p.workers[0].address {
		t.Errorf("a draining worker's own code went to %+v, %v", route, err)
	}

	a.expect("/crash", "worker_failed may-have-run")
	if _, err := library.try(http.MethodPost, library.url+"/crash", ""); !errors.Is(err, client.ErrMayHaveRun) {
		t.Errorf("a request that its worker dropped gave %v", err)
	}
	p.Run("pool", "delete", "p").Expect(1, "is in use by")
	ct.Check(t, a.Cmd.Process.Signal(syscall.SIGTERM))
	a.Wait().Expect(0)
	ct.Check(t, router.Close())
	if pool, err := p.Client.Pool(ct.Context(t), "p"); err != nil || len(pool.Routers) != 1 {
		t.Errorf("after two of three stopped, the routers are %v, %v", pool.GetRouters(), err)
	}
}

func TestDispatchWithoutQuorum(t *testing.T) {
	t.Parallel()
	p := startPool(t, devcluster.Options{Servers: 1}, 2)
	p.apply(2, "")
	d := p.dispatcher()
	heir, bySlot := d.expect("/?link=9", "[12]link"), d.expect("/?txn=a", "[12]")

	p.Servers[0].Kill()
	d.expect("/?link=8", "no_quorum never-sent")
	d.awaitAdmin("/readyz", "no lease")
	d.expect("/?link=9", heir)
	d.expect("/?txn=a", bySlot)
	p.workers[0].server.Close()
	d.expect("/", "2")
	d.expect("/", "2")
	d.expect("/?link=1", "worker_unreachable never-sent")

	p.Restart(p.Servers[0])
	d.awaitAdmin("/readyz", "ok")
	d.expect("/?link=1", "2link")
	d.awaitAdmin("/metrics", `muster_dispatch_errors_total{pool="p",error="no_quorum"} 1`)
}

func TestAStrictPoolRefuses(t *testing.T) {
	t.Parallel()
	p := startPool(t, devcluster.Options{Servers: 1, Hosts: 1}, 2)
	p.apply(2, "on_failure: strict")
	d := p.dispatcher()
	library, _ := p.library()

	p.workers[1].sick.Store(true)
	p.Hosts[0].Kill()
	d.awaitAdmin("/metrics", `worker_healthy{pool="p",worker="2"} 0`)
	d.expect("/?link=2", "worker_unhealthy never-sent")
	if _, err := library.try(http.MethodPost, library.url+"/?link=9", ""); !errors.Is(err, client.ErrWorkerFailed) || errors.Is(err, client.ErrMayHaveRun) {
		t.Errorf("a code with no worker gave %v", err)
	}
	p.Run("pool", "explain", "p", "link=2").Expect(0, "worker 2 is unhealthy", "strict")
	p.workers[1].sick.Store(false)
	d.awaitAdmin("/metrics", `worker_healthy{pool="p",worker="2"} 1`)
	d.expect("/?link=2", "2")

	p.awaitHealth(1, false)
	p.Run("pool", "show", "p").Expect(0, "its host is Down")
}

func TestDrainEndsWhenTheWorkerIsEmpty(t *testing.T) {
	t.Parallel()
	p := startPool(t, devcluster.Options{Servers: 1}, 2)
	p.apply(2, "pin_idle: 300ms")
	d := p.dispatcher()
	open, err := (&http.Client{Transport: d.via}).Get(d.url + "/stream?link=1")
	ct.Check(t, err)
	defer open.Body.Close()
	routeAll(t, "/", "old", d)

	// A response that goes on keeps its worker in use, however long it is silent.
	p.Run("pool", "drain", "p", "1", "--timeout", "1500ms").Expect(1, "not empty yet")
	close(p.workers[0].endStreams)
	p.Run("pool", "drain", "p", "1").Expect(0, "Worker 1 is drained")
	p.Run("pool", "drain", "p", "2").Expect(1, "no healthy worker")
	if all := strings.Join(routeAll(t, "/", "old", d), ""); strings.Contains(all, "1") {
		t.Errorf("with worker 1 drained, codes went to %s", all)
	}
	p.Run("pool", "undrain", "p", "1").Expect(0)
	ct.Eventually(t, func() error {
		pool, err := p.Client.Pool(ct.Context(t), "p")
		return ct.Want(err == nil && pool.Workers[0].Slots == pool.Workers[1].Slots && pool.Pins == 0, "%v, %v", pool, err)
	})
}

func TestDrainSteps(t *testing.T) {
	t.Parallel()
	p := startPool(t, devcluster.Options{Servers: 3, Hosts: 3}, 2)
	p.apply(2, "pin_idle: 300ms")
	d := p.dispatcher()
	open, err := (&http.Client{Transport: d.via}).Get(d.url + "/stream?link=1")
	ct.Check(t, err)
	defer open.Body.Close()
	file := ct.WriteFile(t, "w.yaml", "{name: w, steps: [{drain: p}, {shell: echo >> upgraded}], finally: [{undrain: p}]}")
	awaitState := func(want api.Worker_State) {
		ct.Eventually(t, func() error {
			pool, err := p.Client.Pool(ct.Context(t), "p")
			return ct.Want(err == nil && pool.Workers[0].State == want, "%v, %v", pool.GetWorkers(), err)
		})
	}
	upgraded := filepath.Join(p.Hosts[0].WorkDir, "upgraded")

	p.Run("run", "start", file, "--on", "host-3").Expect(1, "has no worker on host-3")
	p.Run("run", "start", file, "--on", "host-1,host-2").Expect(1, "no healthy worker")

	id := ct.Decode[struct{ ID string }](p.Run("run", "start", file, "--on", "host-1", "--detach", "-o", "json").Expect(0)).ID
	awaitState(api.Worker_draining)
	p.Run("run", "show", id).Expect(0, "live transactions to end in the pool p")
	p.Run("run", "cancel", id).Expect(0)
	awaitState(api.Worker_active)
	p.Run("run", "watch", id).Expect(1, "cancelled")

	// A resumption drains again, and a new controller goes on waiting.
	p.Run("run", "resume", id).Expect(0)
	awaitState(api.Worker_draining)
	p.Leader().Kill()
	awaitState(api.Worker_draining)
	if _, err := os.Stat(upgraded); err == nil {
		t.Fatal("the host was upgraded with a request in progress")
	}
	close(p.workers[0].endStreams)
	p.Run("run", "watch", id).Expect(0)
	_, err = os.Stat(upgraded)
	ct.Check(t, err)
	awaitState(api.Worker_active)
}
