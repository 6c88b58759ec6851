package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// alertHook is a webhook that notes each alert as "STATUS NAME SUBJECT".
type alertHook struct {
	*httptest.Server
	t *testing.T
	// refuse makes it note alerts, and then answer that it failed.
	refuse atomic.Bool

	mu    sync.Mutex
	heard []string
}

func newAlertHook(t *testing.T) *alertHook {
	hook := &alertHook{t: t}
	hook.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct {
			Alerts []struct {
				Status              string
				Labels, Annotations map[string]string
			}
		}
		if json.NewDecoder(r.Body).Decode(&message) != nil || hook.refuse.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		hook.mu.Lock()
		defer hook.mu.Unlock()
		for _, a := range message.Alerts {
			line := fmt.Sprint(a.Status, " ", a.Labels["alertname"], " ", a.Labels["host"], a.Labels["step"], " ", a.Annotations["silenced_by"])
			hook.heard = append(hook.heard, strings.TrimSpace(line))
		}
	}))
	t.Cleanup(hook.Close)
	return hook
}

// await waits for a line, and forgets it and those before it, which it returns.
func (h *alertHook) await(line string) (before []string) {
	h.t.Helper()
	clustertest.Eventually(h.t, func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		i := slices.Index(h.heard, line)
		if i >= 0 {
			before, h.heard = h.heard[:i], h.heard[i+1:]
		}
		return clustertest.Want(i >= 0, "no %q in %q", line, h.heard)
	})
	return before
}

func awaitPrinted(t *testing.T, c *clustertest.Cluster, pattern []string, args ...string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		out := c.Run(args...).Stdout
		return clustertest.Want(!slices.ContainsFunc(pattern, func(text string) bool { return !strings.Contains(out, text) }), "not all of %q in:\n%s", pattern, out)
	})
}

func TestHostAlertsSurviveFailover(t *testing.T) {
	t.Parallel()
	c, hook := clustertest.Start(t, devcluster.Options{Servers: 3, Hosts: 1}), newAlertHook(t)
	c.Run("alert", "receiver", "set", "chat", "--webhook", hook.URL+"/hush-hush").Expect(0)

	c.Hosts[0].Kill()
	hook.await("firing MusterHostDown host-1")

	c.Run("host", "maintenance", "host-1").Expect(0)
	hook.await("resolved MusterHostDown host-1 maintenance")

	// The receiver gets the alert again, but the controller never learns so.
	hook.refuse.Store(true)
	c.Run("host", "maintenance", "host-1", "off").Expect(0)
	hook.await("firing MusterHostDown host-1")
	awaitPrinted(t, c, []string{"answered 503"}, "alert", "receiver", "list")
	leader := c.Leader()
	if shown := c.Run("alert", "receiver", "list", "-o", "json").Stdout + leader.LogTail(1000); strings.Contains(shown, "hush-hush") {
		t.Errorf("the webhook's path is shown:\n%s", shown)
	}
	leader.Kill()
	clustertest.Check(t, c.Hosts[0].Start())
	hook.await("resolved MusterHostDown host-1")
	hook.refuse.Store(false)
	awaitPrinted(t, c, []string{"[]"}, "alert", "list", "-o", "json")
}

func TestStepAlertsAndMutes(t *testing.T) {
	t.Parallel()
	c, hook := clustertest.Start(t, devcluster.Options{Servers: 1, Hosts: 2}), newAlertHook(t)
	c.Run("alert", "receiver", "set", "chat", "--webhook", "localhost:1").Expect(2, "must start with http://")
	c.Run("alert", "receiver", "set", "chat", "--webhook", hook.URL).Expect(0)
	c.Run("alert", "receiver", "test", "chat").Expect(0, "chat accepted a test alert.")
	hook.await("firing MusterTest")
	start := func(workflow, on string) clustertest.Result {
		return c.Run("run", "start", clustertest.WriteFile(t, "w.yaml", workflow), "--on", on, "-o", "json")
	}

	// Only the failure of a step that asks for it raises an alert, and its own mute does not hide that.
	start("steps: [{id: plain, shell: 'false'}]", "all").Expect(1)
	run := idOfRun(start(`steps:
  - {id: flaky, shell: 'test $MUSTER_ATTEMPT = 2', retry: {attempts: 2, delay: 0s}, alert: true}
  - mute: true
  - {id: broken, shell: test -e ../mended, alert: true}
finally: [{unmute: true}]`, "all").Expect(1))
	if others := hook.await("firing MusterStepFailed broken"); strings.Contains(fmt.Sprint(others), "Step") {
		t.Errorf("also heard %q", others)
	}
	c.Run("alert", "list").Expect(0, "Step broken of w failed on host-1, host-2")
	writeTree(t, c.Path(""), map[string]string{"mended": ""})
	c.Run("run", "resume", run).Expect(0)
	hook.await("resolved MusterStepFailed broken")

	// A mute outlasts a run that has no unmute, and another run cannot lift it.
	muter := idOfRun(start("steps: [{mute: 1h}]", "host-1").Expect(0))
	start("steps: [{mute: 1h}, {unmute: true}]", "all").Expect(0)
	c.Hosts[0].Kill()
	c.Hosts[1].Kill()
	awaitPrinted(t, c, []string{"run " + muter, "Host host-1 is Down"}, "alert", "list")
	if others := hook.await("firing MusterHostDown host-2"); strings.Contains(fmt.Sprint(others), "host-1") {
		t.Errorf("heard of the muted host: %q", others)
	}
	c.Run("alert", "unmute", muter).Expect(0, "host-1")
	hook.await("firing MusterHostDown host-1")
	c.Run("alert", "receiver", "remove", "chat").Expect(0)
	c.Run("alert", "receiver", "list").Expect(0, "Alerts go nowhere")
}

func TestAFailedUnmuteFailsTheRun(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, devcluster.Options{Servers: 1, Hosts: 1})
	broken := httptest.NewServer(http.NotFoundHandler())
	defer broken.Close()
	c.Run("alert", "receiver", "set", "pager", "--alertmanager", broken.URL).Expect(0)
	c.Run("alert", "receiver", "test", "pager").Expect(1, "answered 404")
	file := clustertest.WriteFile(t, "w.yaml", "steps: [{mute: true, timeout: 1s}, {shell: echo yes > changed}]\nfinally: [{id: loud, unmute: true, timeout: 1s}]")
	run := clustertest.Decode[struct {
		Hosts []struct {
			Step, Error string
			Cleanup     string `json:"cleanup_error"`
		}
	}](c.Run("run", "start", file, "--on", "all", "-o", "json").Expect(1))
	if host := run.Hosts[0]; host.Step != "mute-1" || host.Error == "" || !strings.Contains(host.Cleanup, "loud") {
		t.Errorf("the host ended as %+v", host)
	}
	expectHostFile(t, c.Hosts[0], "changed", "")
}
