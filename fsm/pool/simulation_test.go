package pool_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/pool"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

var seeds = flag.Uint64("seeds", 12, "how many schedules to simulate")

const idle = 2 * time.Second

// world is a pool and its routers, with every step of their protocol in the test's hands.
type world struct {
	t       testing.TB
	state   *pool.State
	now     time.Duration
	routers []*replica
	// down is the workers that the routers vote against, and failures counts how often each has been.
	down     map[uint32]bool
	failures map[uint32]int
	acked    map[uint64]uint64
}

type replica struct {
	routing.Table
	id, sequence uint64
	after        int64
	// sent is a report on its way.
	sent     *api.RouterReport
	reported time.Duration
}

func newWorld(t testing.TB, routers int, workers ...uint32) *world {
	w := &world{t: t, state: pool.New(), now: time.Second, down: map[uint32]bool{}, failures: map[uint32]int{}, acked: map[uint64]uint64{}}
	w.setWorkers(workers...)
	for id := range routers {
		w.routers = append(w.routers, &replica{id: uint64(id)})
	}
	w.pass(0)
	return w
}

func (w *world) apply(command *statepb.PoolCommand) (txn.Value, error) {
	tx := &txn.Tx{Now: w.now}
	w.state.Expire(tx)
	return w.state.Apply(tx, noHosts{}, command.CloneVT())
}

func (w *world) must(value txn.Value, err error) txn.Value {
	if err != nil {
		w.t.Fatal(err)
	}
	return value
}

type noHosts struct{ pool.Fleet }

func (noHosts) Host(string) (pool.Host, bool) { return pool.Host{}, false }

func (w *world) pool() *pool.Pool {
	p, _ := w.state.Get("p")
	return p
}

func (w *world) setWorkers(numbers ...uint32) {
	spec := &api.PoolSpec{Name: "p", PinIdle: durationpb.New(idle), Codes: []*api.PoolCode{
		{Name: "issued", From: []string{"query:i"}, Issuer: api.PoolCode_worker, Number: &api.CodeNumber{LastDigits: 1}},
		{Name: "external", From: []string{"query:e"}},
	}}
	for _, number := range numbers {
		spec.Workers = append(spec.Workers, &api.WorkerSpec{Number: number, Address: fmt.Sprintf("w%d:80", number)})
	}
	if faults := routing.Prepare(spec); faults != nil {
		w.t.Fatal(faults)
	}
	// It is refused if it would leave only workers that are draining.
	if _, err := w.apply(&statepb.PoolCommand{Op: &statepb.PoolCommand_Apply{Apply: spec}}); !api.HasCode(err, api.Error_conflict) {
		w.must(nil, err)
	}
}

func (w *world) drain(worker uint32, undo bool) {
	// It is refused for the last worker, and for one that has left.
	_, _ = w.apply(&statepb.PoolCommand{Op: &statepb.PoolCommand_Drain{Drain: &statepb.PoolDrain{Pool: "p", Workers: []uint32{worker}, Undo: undo}}})
}

func (w *world) follow(r *replica) {
	after := r.Status().Revision
	w.acked[r.id] = after
	w.must(nil, r.Apply(w.state.Update(w.pool(), after, w.pool().Settled(w.acked))))
}

// report gathers a report, or delivers the one that was gathered.
func (w *world) report(r *replica) {
	if r.sent != nil {
		r.after = w.must(w.apply(&statepb.PoolCommand{Op: &statepb.PoolCommand_Report{Report: r.sent}})).(*api.RouterLease).Time
		r.sent, r.reported = nil, w.now
		return
	}
	r.sequence++
	r.sent = &api.RouterReport{Pool: "p", Router: r.id, Sequence: r.sequence, After: r.after}
	r.Gather(r.sent)
	for worker := range uint32(10) {
		if w.down[worker] {
			r.sent.Unhealthy = append(r.sent.Unhealthy, worker)
		} else {
			r.sent.Healthy = append(r.sent.Healthy, worker)
		}
	}
}

// pass lets time go by, with every router keeping up.
func (w *world) pass(d time.Duration) {
	for end := w.now + d; ; w.now += idle / 4 {
		for range 3 {
			for _, r := range w.routers {
				w.report(r)
				w.report(r)
				w.follow(r)
			}
		}
		if w.now >= end {
			return
		}
	}
}

// try is one turn of a router's loop. It returns no worker if the router must wait for another.
func (w *world) try(r *replica, initial bool, values ...routing.Value) routing.Route {
	codes := routing.Codes{Initial: initial}
	w.must(nil, r.Layout().Take(&codes, values))
	for {
		d, _ := r.Decide(&codes, false)
		if d.Unsettled {
			return routing.Route{}
		} else if d.Claim == nil {
			return d.Route
		}
		w.must(w.apply(&statepb.PoolCommand{Op: &statepb.PoolCommand_Pin{Pin: d.Claim}}))
		w.follow(r)
	}
}

func external(n int) routing.Value {
	return routing.Value{Name: "external", Value: fmt.Sprint("txn-", n)}
}

const count = 10_000

// routeAll returns where count external codes from first on go, by turns through each router.
func (w *world) routeAll(first int, initial bool) (routes []routing.Route) {
	for n := range count {
		routes = append(routes, w.try(w.routers[n%len(w.routers)], initial, external(first+n)))
		if routes[n].Worker == nil {
			w.t.Fatalf("txn-%d has no worker", first+n)
		}
	}
	return routes
}

func (w *world) worker(number uint32) *api.Worker {
	for _, worker := range w.state.Describe(w.pool(), 0).Workers {
		if worker.Number == number {
			return worker
		}
	}
	return nil
}

// Routers fall behind, and their reports are late, by as much as their leases allow.
func TestALiveCodeChangesWorkerOnlyIfThatFailed(t *testing.T) {
	for seed := range *seeds {
		simulate(t, seed)
	}
}

func simulate(t *testing.T, seed uint64) {
	type sighting struct {
		worker   uint32
		failures int
		down     bool
		at       time.Duration
	}
	random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t, 3, 1, 2, 3)
	// seen is by code, and hot the codes in use, which are replaced now and then.
	seen, hot, fresh := map[routing.Value]sighting{}, make([]routing.Value, 12), 0
	rider := map[routing.Value]routing.Value{}
	for step := range 3000 {
		r, worker := w.routers[random.IntN(len(w.routers))], 1+random.Uint32N(4)
		switch dice := random.IntN(1000); {
		case dice < 4:
			w.setWorkers([][]uint32{{1, 2}, {1, 2, 3}, {1, 2, 3, 4}, {2, 4}}[random.IntN(4)]...)
		case dice < 10:
			w.drain(worker, random.IntN(2) == 0)
		case dice < 13:
			w.failures[worker]++
			w.down[worker] = true
		case dice < 30:
			w.down[worker] = false
		case dice < 130:
			w.follow(r)
		case dice < 330:
			w.report(r)
		case dice < 450:
			w.now += time.Duration(random.Int64N(int64(idle / 8)))
			for _, late := range w.routers {
				for w.now-late.reported > limits.RouterLease*3/4 {
					w.report(late)
				}
			}
		default:
			// The later codes are used so seldom that their pins come close to expiring.
			i := min(random.IntN(len(hot)), random.IntN(len(hot)))
			_, begun := seen[hot[i]]
			if hot[i].Name == "" || begun && random.IntN(40) == 0 {
				fresh++
				if hot[i], begun = external(fresh), false; random.IntN(3) == 0 {
					rider[hot[i]] = routing.Value{Name: "issued", Value: fmt.Sprint(fresh, "-", worker)}
				}
			}
			values := []routing.Value{hot[i]}
			if lead, rides := rider[hot[i]]; rides && !begun {
				// A worker issues codes only while it gets requests.
				if values = append(values, lead); w.worker(uint32(lead.Value[len(lead.Value)-1]-'0')).GetSlots() == 0 {
					hot[i] = routing.Value{}
					continue
				}
			}
			to := w.try(r, !begun && fresh%2 == 0, values...)
			if to.Worker == nil {
				if !begun && len(values) > 1 && random.IntN(20) == 0 {
					hot[i] = routing.Value{}
				}
				continue
			}
			last := seen[hot[i]]
			if begun && w.now-last.at < idle && to.Number != last.worker && !last.down && w.failures[last.worker] == last.failures {
				t.Fatalf("seed %d, step %d: %v went from worker %d to %d after %v", seed, step, hot[i], last.worker, to.Number, w.now-last.at)
			}
			// A worker is out of the guarantee until every router has taken back its vote.
			doubted := w.down[to.Number] || !w.worker(to.Number).GetHealthy()
			for _, voter := range w.routers {
				doubted = doubted || voter.sent != nil && slices.Contains(voter.sent.Unhealthy, to.Number)
			}
			for _, voter := range w.pool().Record.Routers {
				doubted = doubted || slices.Contains(voter.Unhealthy, to.Number)
			}
			// Two codes may each have been pinned before they first went together.
			if len(values) > 1 && w.try(r, false, hot[i]).Worker != to.Worker {
				hot[i] = routing.Value{}
				continue
			}
			seen[hot[i]] = sighting{worker: to.Number, failures: w.failures[to.Number], down: doubted, at: w.now}
		}
	}
	clear(w.down)
	if w.pass(4 * idle); w.pool().Pins != 0 || len(w.pool().Record.Windows) != 0 {
		t.Fatalf("seed %d: %d pins and %d moves outlived all use", seed, w.pool().Pins, len(w.pool().Record.Windows))
	}
	for _, worker := range w.state.Describe(w.pool(), 0).Workers {
		if worker.State == api.Worker_draining {
			t.Fatalf("seed %d: worker %d never emptied", seed, worker.Number)
		}
	}
}

func TestTenThousandCodesThroughScalingFailureAndDraining(t *testing.T) {
	w := newWorld(t, 2, 1, 2, 3)
	before := w.routeAll(0, false)
	expect := func(stage string, moves func(routing.Route) bool) {
		t.Helper()
		now := w.routeAll(0, false)
		for n := range now {
			if moved := now[n].Number != before[n].Number; moved != moves(before[n]) || moved && now[n].Inherited != "external" {
				t.Fatalf("%s: txn-%d went from worker %d to %d, inherited %q", stage, n, before[n].Number, now[n].Number, now[n].Inherited)
			}
		}
		before = now
	}
	none := func(routing.Route) bool { return false }
	shares := func(routes []routing.Route) map[uint32]int {
		counts := map[uint32]int{}
		for _, route := range routes {
			counts[route.Number]++
		}
		return counts
	}

	w.setWorkers(1, 2, 3, 4)
	for range 6 {
		w.pass(idle / 2)
		expect("adding a worker", none)
	}
	if got := shares(w.routeAll(count, false))[4]; got < count/5 || got > count/3 || w.worker(4).Slots != limits.PoolSlots/4 {
		t.Errorf("the new worker has %d slots, and got %d of %d new codes", w.worker(4).Slots, got, count)
	}

	w.down[2] = true
	w.pass(0)
	expect("a failure", func(was routing.Route) bool { return was.Number == 2 })
	w.down[2] = false
	w.pass(idle / 2)
	expect("its return", none)

	w.drain(1, false)
	w.pass(0)
	if got := shares(w.routeAll(2*count, true))[1]; got > 0 {
		t.Errorf("a draining worker got %d new flows", got)
	}
	for range 6 {
		w.pass(idle / 2)
		if expect("draining", none); w.worker(1).State != api.Worker_draining {
			t.Fatalf("with live codes the worker is %v", w.worker(1).State)
		}
	}
	if w.pass(2 * idle); w.worker(1).State != api.Worker_drained {
		t.Errorf("with no live code the worker is %v", w.worker(1).State)
	}
}

func TestARequestInProgressKeepsItsCode(t *testing.T) {
	w := newWorld(t, 1, 1)
	r := w.routers[0]
	var bySlot, byPin routing.Flight
	w.must(nil, r.Layout().Take(&bySlot.Codes, []routing.Value{external(1)}))
	r.Begin(&bySlot, w.try(r, false, external(1)).Worker)
	w.setWorkers(2)
	w.pass(0)
	w.must(nil, r.Layout().Take(&byPin.Codes, []routing.Value{external(2)}))
	r.Begin(&byPin, w.try(r, false, external(2)).Worker)

	w.pass(5 * idle)
	for n, want := range map[int]uint32{1: 1, 2: 1, 3: 2} {
		if got := w.try(r, false, external(n)).Number; got != want {
			t.Errorf("txn-%d went to worker %d, not %d", n, got, want)
		}
	}
	r.End(&bySlot)
	r.End(&byPin)
	if w.pass(3 * idle); w.worker(1) != nil {
		t.Errorf("worker 1 is still there: %v", w.worker(1))
	}
}

func TestAMillionPins(t *testing.T) {
	const count = 1_000_000
	w := newWorld(t, 1, 1)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	empty := heap()
	// In the order of their keys, so that the test spends its time in few buckets at once.
	claim := &api.PinClaim{Pool: "p", Layout: w.pool().Record.Layout.Revision, Worker: 1, Kind: api.PinClaim_stay}
	command, tx := &statepb.PoolCommand{Op: &statepb.PoolCommand_Pin{Pin: claim}}, &txn.Tx{Now: w.now}
	for n := range uint64(count) {
		claim.Key = n * ((1<<64 - 1) / count)
		w.must(w.state.Apply(tx, nil, command))
	}
	server := heap() - empty
	w.follow(w.routers[0])
	router := heap() - empty - server
	t.Logf("%d MiB on a server, %d MiB in a router", server>>20, router>>20)
	// The collector lets a heap grow to twice what is live.
	if pins := w.routers[0].Status().Pins; pins != count || 2*max(server, router) > 256<<20 {
		t.Errorf("%d pins take too much", pins)
	}

	var snapshot bytes.Buffer
	out := table.NewWriter(&snapshot)
	w.state.Save(out)
	w.must(nil, out.Flush())
	w.state = pool.New()
	if w.state.Load(table.NewReader(&snapshot)); w.worker(1).Pins != count {
		t.Errorf("a snapshot kept %d pins", w.worker(1).Pins)
	}
}
