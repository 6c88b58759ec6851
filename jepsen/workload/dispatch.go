package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/history"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

// dispatchWorkload sends flows of requests through three dispatchers, while the suite kills and
// restarts workers, drains them, and takes one out of the pool and puts it back.
var dispatchWorkload = Workload{
	Name:  "dispatch",
	Needs: testbed.Needs{Dispatchers: true},
	Setup: setUpPool,
	Roles: slices.Repeat([]Role{{Play: flow}}, 6),
	Final: []Step{poolEmpties},
	Quota: check.Quota{Least: 2, Kinds: []string{check.Dispatched, check.WorkerKilled, check.PoolChanged}},
	Check: func(h history.History) []check.Finding { return check.Dispatches(h, testbed.PinIdle) },
}

// dispatchersFile tells the client processes each dispatcher's name and address.
const dispatchersFile = "dispatchers.json"

// poolCalm is set once the pool is to be left alone.
var poolCalm atomic.Bool

func setUpPool(ctx context.Context, bed *testbed.Bed) error {
	journal, err := history.Create(JournalDir, "dispatch", "pool")
	if err != nil {
		return err
	}
	status, err := bed.Client.Status(ctx)
	if err != nil {
		return err
	}
	suite := func() *Worker {
		return &Worker{Journal: journal, Client: bed.Client, Random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	}
	for _, worker := range bed.Pool.Workers {
		go serveAndDie(ctx, suite(), worker)
	}
	go changePool(ctx, suite(), bed.Pool)
	go noteLeases(ctx, suite(), bed, status.Revision)
	listing, err := json.Marshal(bed.Dispatchers)
	return errors.Join(err, os.WriteFile(dispatchersFile, listing, 0o644), serveHub(ctx))
}

// serveAndDie is one worker. Those with odd numbers never fail, so no code has an excuse to leave them.
func serveAndDie(ctx context.Context, w *Worker, worker *api.WorkerSpec) {
	for ctx.Err() == nil {
		server := &http.Server{Addr: worker.Address, ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			w.Note(check.Served, r.URL.Query().Get("id"), nil, nil)
			_ = json.NewEncoder(out).Encode(check.Dispatch{Worker: worker.Number, Inherited: r.Header.Get(client.InheritedHeader) != ""})
		})}
		go func() { _ = server.ListenAndServe() }()
		for w.Rest(ctx, 12*time.Second) && (worker.Number%2 == 1 || poolCalm.Load()) {
			continue
		}
		w.Note(check.WorkerKilled, "", worker.Number, nil)
		server.Close()
		w.Rest(ctx, 2*time.Second)
	}
}

func changePool(ctx context.Context, w *Worker, whole *api.PoolSpec) {
	for w.Rest(ctx, 4*time.Second) && !poolCalm.Load() {
		worker := whole.Workers[w.Random.IntN(len(whole.Workers))]
		_ = w.Do(ctx, check.PoolChanged, fmt.Sprint(worker.Number), nil, func(ctx context.Context) (any, error) {
			pool, err := w.Client.Pool(ctx, whole.Name)
			if err != nil {
				return nil, err
			}
			out := slices.IndexFunc(pool.Workers, func(w *api.Worker) bool { return w.State != api.Worker_active })
			switch spec := whole.CloneVT(); {
			case len(pool.Spec.Workers) < len(whole.Workers):
				_, err = w.Client.ApplyPool(ctx, whole)
				return "added", err
			case out >= 0 && !w.OneIn(3):
				_, err = w.Client.Undrain(ctx, whole.Name, pool.Workers[out].Number)
				return "undrained", err
			case w.OneIn(2):
				spec.Workers = slices.Delete(spec.Workers, int(worker.Number-1), int(worker.Number))
				_, err = w.Client.ApplyPool(ctx, spec)
				return "removed", err
			default:
				_, err = w.Client.Drain(ctx, whole.Name, worker.Number)
				return "drained", err
			}
		})
	}
}

// noteLeases counts each dispatcher's leases, since that of one which was killed outlives it.
func noteLeases(ctx context.Context, w *Worker, bed *testbed.Bed, after uint64) {
	leases := map[string]int{}
	for _, name := range testbed.Names(bed.Dispatchers) {
		leases[name] = 1
	}
	for ctx.Err() == nil {
		for event, err := range w.Client.Watch(ctx, &api.WatchRequest{Topic: api.Event_pool, After: &after}) {
			if err != nil {
				break
			}
			switch after = event.Revision; event.Kind {
			case "router_joined":
				leases[event.Detail]++
				w.Note(check.LeaseHeld, event.Detail, nil, nil)
			case "router_left":
				leases[event.Detail]--
			case "router_lapsed":
				if leases[event.Detail]--; leases[event.Detail] <= 0 {
					w.Note(check.LeaseLost, event.Detail, nil, nil)
				}
			}
		}
		// The events are gone, so go by the state.
		if pool, err := w.Client.Pool(ctx, bed.Pool.Name); err == nil {
			clear(leases)
			for _, name := range pool.Routers {
				leases[name]++
			}
			for _, name := range testbed.Names(bed.Dispatchers) {
				if w.Note(check.LeaseLost, name, nil, nil); leases[name] > 0 {
					w.Note(check.LeaseHeld, name, nil, nil)
				}
			}
			after = pool.Revision
		}
	}
}

var dispatchers = sync.OnceValue(func() (nodes []*testbed.Node) {
	listing, err := os.ReadFile(dispatchersFile)
	if err = errors.Join(err, json.Unmarshal(listing, &nodes)); err != nil {
		panic(err)
	}
	return nodes
})

// flow is one transaction: under an external code, a worker's code, or an external code that rode
// along with a worker's.
func flow(ctx context.Context, w *Worker) {
	code, path := "external="+w.NewID(), "/"
	var lead string
	switch w.Random.IntN(4) {
	case 0:
		path = "/initial"
	case 1, 2:
		first, ok := post(ctx, w, anyDispatcher(w), w.NewID(), "/?")
		if lead = fmt.Sprintf("issued=%s-%d&", w.NewID(), first.Worker); !ok {
			return
		} else if w.OneIn(2) {
			code, lead = strings.TrimSuffix(lead, "&"), ""
		}
	}
	if _, ok := post(ctx, w, anyDispatcher(w), code, path+"?"+lead+code); !ok {
		return
	}
	// The second request follows at once, which leaves a new pin the least time to spread.
	for range 1 + w.Random.IntN(30) {
		if post(ctx, w, anyDispatcher(w), code, "/?"+code); !w.Rest(ctx, testbed.PinIdle/4) {
			return
		}
	}
}

func anyDispatcher(w *Worker) *testbed.Node { return dispatchers()[w.Random.IntN(len(dispatchers()))] }

// hubSocket is a file, so no fault of the network cuts it off.
const hubSocket = "dispatchers.sock"

func post(ctx context.Context, w *Worker, via *testbed.Node, key, target string) (check.Dispatch, bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	seen := check.Dispatch{ID: w.NewID(), Dispatcher: via.Name}
	call := w.Begin(check.Dispatched, key, seen)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+via.Address+target+"&id="+seen.ID, nil)
	response, err := throughHub.RoundTrip(request)
	if err != nil {
		call.EndAs(history.Unknown, nil, err)
		return seen, false
	}
	defer response.Body.Close()
	var answer check.Dispatch
	switch {
	case response.Header.Get("Muster-Delivery") == "never-sent":
		call.EndAs(history.Failed, nil, errors.New(response.Header.Get("Muster-Error")))
	case response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&answer) != nil:
		call.EndAs(history.Unknown, nil, errors.New(response.Status))
	default:
		seen.Worker, seen.Inherited = answer.Worker, answer.Inherited
		call.End(seen, nil)
	}
	return seen, seen.Worker != 0
}

var throughHub = &http.Transport{
	MaxIdleConnsPerHost: 16,
	Proxy:               http.ProxyURL(&url.URL{Scheme: "http", Host: "hub"}),
	DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", hubSocket)
	},
}

// serveHub lets a client reach both sides of a partition, which is when dispatchers could disagree.
func serveHub(ctx context.Context) error {
	listener, err := net.Listen("unix", hubSocket)
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: &httputil.ReverseProxy{
		Rewrite:      func(*httputil.ProxyRequest) {},
		Transport:    &http.Transport{MaxIdleConnsPerHost: 64},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() { _ = server.Serve(listener) }()
	return nil
}

// poolEmpties wants every dispatcher to route, and once nothing is used, no pin or move to be left.
func poolEmpties(ctx context.Context, w *Worker, bed *testbed.Bed) error {
	poolCalm.Store(true)
	pool, err := w.Client.Pool(ctx, bed.Pool.Name)
	if err != nil {
		return err
	}
	unsettled := func(w *api.Worker) bool { return !w.Healthy || w.State == api.Worker_draining }
	if pool.Pins > 0 || pool.MovingSlots > 0 || len(pool.Routers) != len(bed.Dispatchers) || slices.ContainsFunc(pool.Workers, unsettled) {
		return fmt.Errorf("the pool has %d pins, %d moving slots, the routers %v and the workers %v", pool.Pins, pool.MovingSlots, pool.Routers, pool.Workers)
	}
	code := "external=" + w.NewID()
	for _, via := range bed.Dispatchers {
		if _, ok := post(ctx, w, via, code, "/?"+code); !ok {
			return fmt.Errorf("%s does not route", via.Name)
		}
	}
	return nil
}
