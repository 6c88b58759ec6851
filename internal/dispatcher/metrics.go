package dispatcher

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var latencyBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond, 2500 * time.Millisecond, 10 * time.Second,
}

type metrics struct {
	latencies           [len(latencyBounds) + 1]atomic.Uint64
	latencySum          atomic.Int64 // microseconds
	inherited, cutShort atomic.Uint64

	mu       sync.Mutex
	failures map[string]uint64
}

func (m *metrics) observe(latency time.Duration, inherited bool) {
	bucket, _ := slices.BinarySearch(latencyBounds[:], latency)
	m.latencies[bucket].Add(1)
	if m.latencySum.Add(latency.Microseconds()); inherited {
		m.inherited.Add(1)
	}
}

func (m *metrics) fail(code string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failures == nil {
		m.failures = map[string]uint64{}
	}
	m.failures[code]++
}

// Admin serves /metrics, /healthz and /readyz. They have a port of their own, since every path of
// the proxy's belongs to the workers.
func (p *Proxy) Admin() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case p.draining.Load():
			http.Error(w, "stopping", http.StatusServiceUnavailable)
		case !p.router.Ready():
			http.Error(w, "routing from the last table, with no lease on the pool", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = w.Write(p.exposition())
	})
	return routes
}

// page writes Prometheus's text format. No label value needs escaping.
type page struct {
	bytes.Buffer
	pool, family string
}

func (p *page) begin(family, kind, help string) {
	p.family = "muster_dispatch_" + family
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", p.family, help, kind)
}

func (p *page) sample(suffix, labels string, value float64) {
	fmt.Fprintf(p, "%s%s{pool=%q%s} %.15g\n", p.family, suffix, p.pool, labels, value)
}

func (p *page) single(family, kind, help string, value float64) {
	p.begin(family, kind, help)
	p.sample("", "", value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (p *Proxy) exposition() []byte {
	layout := p.router.Layout()
	out := &page{pool: layout.Spec.Name}

	out.begin("responses_total", "counter", "Responses from workers.")
	p.backends.mu.Lock()
	for _, m := range layout.Members {
		for class, own := 1, p.backends.byWorker[m.Worker]; own != nil && class < len(own.responses); class++ {
			out.sample("", fmt.Sprintf(`,worker="%d",status="%dxx"`, m.Number, class), float64(own.responses[class].Load()))
		}
	}
	p.backends.mu.Unlock()

	out.begin("errors_total", "counter", "Requests that the dispatcher answered itself.")
	p.metrics.mu.Lock()
	for _, code := range slices.Sorted(maps.Keys(p.metrics.failures)) {
		out.sample("", fmt.Sprintf(",error=%q", code), float64(p.metrics.failures[code]))
	}
	p.metrics.mu.Unlock()

	out.begin("latency_seconds", "histogram", "From the first byte of a request to the head of its response.")
	count := 0.0
	for i := range p.metrics.latencies {
		bound := "+Inf"
		if count += float64(p.metrics.latencies[i].Load()); i < len(latencyBounds) {
			bound = fmt.Sprint(latencyBounds[i].Seconds())
		}
		out.sample("_bucket", fmt.Sprintf(",le=%q", bound), count)
	}
	out.sample("_sum", "", float64(p.metrics.latencySum.Load())/1e6)
	out.sample("_count", "", count)

	out.begin("worker_healthy", "gauge", "1 unless the cluster holds the worker to have failed.")
	for _, m := range layout.Members {
		out.sample("", fmt.Sprintf(`,worker="%d"`, m.Number), oneIf(!m.Failed))
	}
	p.mu.Lock()
	connections := len(p.sessions)
	p.mu.Unlock()
	out.single("inherited_total", "counter", "Requests served by a worker that inherited their code.", float64(p.metrics.inherited.Load()))
	out.single("cut_short_total", "counter", "Responses that a worker broke off.", float64(p.metrics.cutShort.Load()))
	out.single("connections", "gauge", "Clients connected.", float64(connections))
	out.single("pins", "gauge", "Pins in the pool.", float64(p.router.Status().Pins))
	out.single("max_pins", "gauge", "Pins that the pool may have.", float64(layout.Spec.MaxPins))
	out.single("ready", "gauge", "1 while the dispatcher holds its lease.", oneIf(p.router.Ready()))
	return out.Bytes()
}
