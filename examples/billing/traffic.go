package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	random "math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

// think is the longest pause between two requests of a flow.
const think = 300 * time.Millisecond

// flows are the service's four kinds of transaction.
var flows = []struct {
	name string
	run  func(*caller)
}{
	{"authorise and confirm", func(c *caller) {
		txn := "X-Txn: " + rand.Text()
		c.post("/authorize", "", txn)
		c.post("/confirm", "", txn)
	}},
	{"on demand", func(c *caller) {
		link, txn := "X-Link-Id: "+c.post("/order", ""), "X-Txn: "+rand.Text()
		c.post("/deliver", "", link, txn)
		c.post("/confirm", "", txn)
	}},
	{"subscription", func(c *caller) { c.post("/sms?access_code="+c.post("/subscribe", ""), "") }},
	{"bundle", func(c *caller) {
		item := `{"bundle_serial": ` + c.post("/bundle", "") + `}`
		for range 3 {
			c.post("/bundle/item", item)
		}
	}},
}

// route is one way into the pool.
type route struct {
	url string
	via http.RoundTripper
}

// caller is one transaction. It sends each request by any route, and stops at its first failure.
type caller struct {
	routes  []route
	version string
	err     error
}

func (c *caller) post(target, body string, headers ...string) (answer string) {
	if c.err != nil {
		return ""
	}
	time.Sleep(random.N(think))
	to := c.routes[random.N(len(c.routes))]
	request, _ := http.NewRequest(http.MethodPost, to.url+target, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := (&http.Client{Transport: to.via, Timeout: time.Minute}).Do(request)
	if c.err = err; err != nil {
		return ""
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if c.version, c.err = response.Header.Get("X-Version"), err; response.StatusCode != http.StatusOK {
		c.err = fmt.Errorf("%s: %s: %s", target, response.Status, text)
	}
	return string(text)
}

// traffic counts the transactions that have ended.
type traffic struct {
	mu sync.Mutex
	// done is by flow and then by the version that served it.
	done     map[string]map[string]int
	failures []error
}

// run keeps that many transactions open until ctx ends, and then finishes them.
func (t *traffic) run(ctx context.Context, callers int, routes []route) {
	t.done = map[string]map[string]int{}
	for _, flow := range flows {
		t.done[flow.name] = map[string]int{}
	}
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for ctx.Err() == nil {
				flow, c := flows[random.N(len(flows))], &caller{routes: routes}
				flow.run(c)
				t.mu.Lock()
				if c.err == nil {
					t.done[flow.name][c.version]++
				} else {
					t.failures = append(t.failures, c.err)
				}
				t.mu.Unlock()
			}
		})
	}
	calling.Wait()
}
