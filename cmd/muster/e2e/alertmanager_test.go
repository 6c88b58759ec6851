//go:build alertmanager

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// alertmanager is Debian's Prometheus Alertmanager, on loopback, with no peers and no integrations.
type alertmanager struct {
	t       *testing.T
	address string
	process *exec.Cmd
}

type shownSilence struct {
	ID, CreatedBy string
	EndsAt        time.Time
	Status        struct{ State string }
}

func startAlertmanager(t *testing.T) *alertmanager {
	a := &alertmanager{t: t, address: clustertest.FreeAddress(t)}
	a.start()
	t.Cleanup(a.kill)
	return a
}

// start gives it empty storage each time.
func (a *alertmanager) start() {
	config := clustertest.WriteFile(a.t, "config.yml", "route: {receiver: nobody}\nreceivers: [{name: nobody}]")
	a.process = exec.CommandContext(a.t.Context(), "prometheus-alertmanager",
		"--config.file", config, "--storage.path", a.t.TempDir(), "--web.listen-address", a.address, "--cluster.listen-address=")
	clustertest.Check(a.t, a.process.Start())
	clustertest.Eventually(a.t, func() error { return a.call("GET", "status", "", new(any)) })
}

func (a *alertmanager) kill() {
	_ = a.process.Process.Kill() // It may be gone already.
	_ = a.process.Wait()
}

func (a *alertmanager) call(method, path, body string, answer any) error {
	request, err := http.NewRequestWithContext(a.t.Context(), method, "http://"+a.address+"/api/v2/"+path, strings.NewReader(body))
	clustertest.Check(a.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || answer == nil {
		return clustertest.Want(response.StatusCode == http.StatusOK, "%s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// alerts returns those of one name, each as "INSTANCE=STATE".
func (a *alertmanager) alerts(name string) string {
	var alerts []struct {
		Labels map[string]string
		Status struct{ State string }
	}
	clustertest.Check(a.t, a.call("GET", "alerts?filter=alertname="+name, "", &alerts))
	var shown []string
	for _, alert := range alerts {
		shown = append(shown, alert.Labels["instance"]+alert.Labels["step"]+"="+alert.Status.State)
	}
	return strings.Join(slices.Sorted(slices.Values(shown)), " ")
}

func (a *alertmanager) awaitAlerts(name, want string) {
	a.t.Helper()
	clustertest.Eventually(a.t, func() error {
		return clustertest.Want(a.alerts(name) == want, "%s: %q, want %q", name, a.alerts(name), want)
	})
}

func (a *alertmanager) silences() (active []shownSilence) {
	clustertest.Check(a.t, a.call("GET", "silences", "", &active))
	return slices.DeleteFunc(active, func(s shownSilence) bool { return s.Status.State != "active" })
}

func (a *alertmanager) awaitSilences(n int) {
	a.t.Helper()
	clustertest.Eventually(a.t, func() error {
		return clustertest.Want(len(a.silences()) == n, "silences: %v, want %d", a.silences(), n)
	})
}

func startWithAlertmanager(t *testing.T, servers, hosts int) (*clustertest.Cluster, *alertmanager) {
	c, am := clustertest.Start(t, devcluster.Options{Servers: servers, Hosts: hosts}), startAlertmanager(t)
	c.Run("alert", "receiver", "set", "pager", "--alertmanager", "http://"+am.address, "--host-label", "instance").Expect(0)
	return c, am
}

// startMuted starts a run that mutes host-1 and then waits for an approval.
func startMuted(t *testing.T, c *clustertest.Cluster, length, then string) string {
	file := clustertest.WriteFile(t, "w.yaml", fmt.Sprintf("steps: [{mute: %s}, {approve: true}, %s]\nfinally: [{unmute: true}]", length, then))
	run := idOfRun(c.Run("run", "start", file, "--on", "host-1", "--detach", "-o", "json").Expect(0))
	awaitPrinted(t, c, []string{`"state": "paused"`}, "run", "show", run, "-o", "json")
	return run
}

func TestAlertmanagerHearsOfHosts(t *testing.T) {
	t.Parallel()
	c, am := startWithAlertmanager(t, 3, 1)
	c.Hosts[0].Kill()
	am.awaitAlerts("MusterHostAlert", "host-1=active")
	am.awaitAlerts("MusterHostDown", "host-1=active")
	am.awaitAlerts("MusterHostAlert", "")
	c.Leader().Kill()
	clustertest.Check(t, c.Hosts[0].Start())
	am.awaitAlerts("MusterHostDown", "")
}

func TestAlertmanagerSilencesEndWithTheRun(t *testing.T) {
	t.Parallel()
	c, am := startWithAlertmanager(t, 3, 1)
	c.Run("host", "label", "host-1", "instance=10.0.0.7").Expect(0)
	for _, instance := range []string{"host-1:9100", "host-10:9100", "10.0.0.7", "10a0b0c7"} {
		clustertest.Check(t, am.call("POST", "alerts", `[{"labels": {"alertname": "Disk", "instance": "`+instance+`"}}]`, nil))
	}
	clustertest.Check(t, am.call("POST", "silences", fmt.Sprintf(`{"matchers": [{"name": "instance", "value": "host-1", "isRegex": false}],
		"createdBy": "ann", "comment": "mine", "startsAt": "2000-01-01T00:00:00Z", "endsAt": %q}`, time.Now().Add(time.Hour).Format(time.RFC3339)), nil))

	for _, ending := range []struct{ step, command, state string }{
		{"{shell: 'true'}", "approve", "succeeded"},
		{"{id: slow, run: [sleep, 60], timeout: 100ms, alert: true}", "approve", "failed"},
		{"{shell: 'true'}", "cancel", "cancelled"},
	} {
		run := startMuted(t, c, "30m", ending.step)
		if got, want := am.alerts("Disk"), "10.0.0.7=suppressed 10a0b0c7=active host-10:9100=active host-1:9100=suppressed"; got != want {
			t.Fatalf("while muted: %s, want %s", got, want)
		}
		leader := c.Leader()
		leader.Kill()
		c.Run("run", ending.command, run)
		awaitPrinted(t, c, []string{`"state": "` + ending.state}, "run", "show", run, "-o", "json")
		if left := am.silences(); len(left) != 1 || left[0].CreatedBy != "ann" {
			t.Fatalf("after the run %s: %v", ending.state, left)
		}
		c.Restart(leader)
	}
	am.awaitAlerts("MusterStepFailed", "slow=active")
}

func TestAlertmanagerSilencesAreRenewedAndLapse(t *testing.T) {
	t.Parallel()
	c, am := startWithAlertmanager(t, 1, 1)
	startMuted(t, c, "6s", "{shell: 'true'}")
	first := am.silences()[0]
	clustertest.Eventually(t, func() error { return clustertest.Want(time.Now().After(first.EndsAt), "it ends at %v", first.EndsAt) })
	am.awaitSilences(1)

	am.kill()
	am.start()
	am.awaitSilences(1)

	c.Servers[0].Kill()
	am.awaitSilences(0)
}
