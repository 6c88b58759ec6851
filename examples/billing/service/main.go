// Command service is one worker of a small billing service. It keeps each open transaction only in
// its own memory, so a request that reaches any other worker fails.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
)

// ledger holds the open transactions, each with the number of requests that it still expects.
type ledger struct {
	mu   sync.Mutex
	open map[string]int
	// minters is by prefix, made once the first request has told this worker its number.
	minters map[string]*client.Minter
}

func (l *ledger) begin(kind, code string, requests int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[kind+" "+code] = requests
}

// issue opens a transaction under a new code that names this worker.
func (l *ledger) issue(w http.ResponseWriter, r *http.Request, kind, prefix string, requests int) {
	code, err := l.mint(r, prefix)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	l.begin(kind, code, requests)
	fmt.Fprint(w, code)
}

func (l *ledger) mint(r *http.Request, prefix string) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.minters[prefix] == nil {
		number, err := strconv.ParseUint(r.Header.Get(client.WorkerHeader), 10, 32)
		if err != nil {
			return "", fmt.Errorf("the request did not come through a dispatcher: %w", err)
		}
		// As in pool.yaml, the last digit names the worker.
		form := &api.PoolCode{Issuer: api.PoolCode_worker, Number: &api.CodeNumber{LastDigits: 1}}
		if l.minters[prefix], err = client.NewMinter(form, uint32(number), 12, prefix); err != nil {
			return "", err
		}
	}
	return l.minters[prefix].Mint()
}

// proceed takes the next step of a transaction, and reports whether this worker has it.
func (l *ledger) proceed(w http.ResponseWriter, r *http.Request, kind, code string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := kind + " " + code
	switch left := l.open[key]; {
	case left > 1:
		l.open[key]--
	case left == 1:
		delete(l.open, key)
	case r.Header.Get(client.InheritedHeader) != "":
		http.Error(w, "the "+kind+" was lost with its worker; start again", http.StatusGone)
		return false
	default:
		http.Error(w, "no such "+kind, http.StatusNotFound)
		return false
	}
	return true
}

func (l *ledger) routes() *http.ServeMux {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})

	// Authorise and confirm, under the caller's own transaction id.
	routes.HandleFunc("POST /authorize", func(_ http.ResponseWriter, r *http.Request) { l.begin("authorisation", r.Header.Get("X-Txn"), 1) })
	routes.HandleFunc("POST /confirm", func(w http.ResponseWriter, r *http.Request) { l.proceed(w, r, "authorisation", r.Header.Get("X-Txn")) })

	// On demand: an order gets a link id. The delivery quotes that with the provider's own
	// transaction id, which alone is on the confirmation.
	routes.HandleFunc("POST /order", func(w http.ResponseWriter, r *http.Request) { l.issue(w, r, "order", "7", 1) })
	routes.HandleFunc("POST /deliver", func(w http.ResponseWriter, r *http.Request) {
		if l.proceed(w, r, "order", r.Header.Get("X-Link-Id")) {
			l.begin("authorisation", r.Header.Get("X-Txn"), 1)
		}
	})

	// A subscription in two steps: the subscriber replies by SMS to a number that is the code.
	routes.HandleFunc("POST /subscribe", func(w http.ResponseWriter, r *http.Request) { l.issue(w, r, "subscription", "1065", 1) })
	routes.HandleFunc("POST /sms", func(w http.ResponseWriter, r *http.Request) {
		l.proceed(w, r, "subscription", r.URL.Query().Get("access_code"))
	})

	// A bundle of three items, each charged under the bundle's serial.
	routes.HandleFunc("POST /bundle", func(w http.ResponseWriter, r *http.Request) { l.issue(w, r, "bundle", "9", 3) })
	routes.HandleFunc("POST /bundle/item", func(w http.ResponseWriter, r *http.Request) {
		var item struct {
			Serial json.Number `json:"bundle_serial"`
		}
		if err := json.NewDecoder(r.Body).Decode(&item); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		l.proceed(w, r, "bundle", item.Serial.String())
	})
	return routes
}

func main() {
	listen := flag.String("listen", "127.0.0.1:9001", "address to serve on")
	version := flag.String("version", "1", "version to report in X-Version")
	flag.Parse()

	routes := (&ledger{open: map[string]int{}, minters: map[string]*client.Minter{}}).routes()
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Version", *version)
		routes.ServeHTTP(w, r)
	})}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("version %s is listening on %s", *version, listener.Addr())
	log.Fatal(server.Serve(listener))
}
