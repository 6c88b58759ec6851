package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/cmd/muster/clustertest"
)

func TestExecGroupsIdenticalOutput(t *testing.T) {
	r := newRunRig(t, 1, 3)
	got := r.Run("exec", "--on", "all", "--", "sh", "-c", `[ $MUSTER_HOST = host-1 ] && { echo odd; exit 3; }; echo same`).Expect(1, "1 of 3 hosts did not succeed")
	if want := "== host-2, host-3: succeeded\nsame\n== host-1: failed: exit code 3\nodd\n"; got.Stdout != want {
		t.Errorf("printed %q, not %q", got.Stdout, want)
	}

	const awkward = `$(id) "; ${{ host.name }}` + "\n'"
	run := clustertest.Decode[shownRun](r.Run("exec", "--on", "rack=b", "-o", "json", "--", "printf", "%s", awkward).Expect(0))
	if run.State != "succeeded" || run.Progress != 100 || len(run.Hosts) != 1 || run.Hosts[0].Output != awkward {
		t.Errorf("got %+v", run)
	}
	if listed := clustertest.Decode[[]shownRun](r.Run("run", "list", "-o", "json").Expect(0)); len(listed) != 2 || listed[0].ID != run.ID {
		t.Errorf("listed %+v", listed)
	}
	r.Run("exec", "--on", "host-1", "--", "printf", `a\377b`).Expect(0, "a\xffb")
	r.Run("exec", "--on", "host-1", "-o", "json", "--", "printf", `a\377b`).Expect(0, "a\uFFFDb")
	r.Run("exec", "--on", "host-1", "--", "uptime | wc").Expect(1, "For a shell")
	r.Run("exec", "--on", "host-1", "--timeout", "100ms", "--", "sleep", "60").Expect(1, "host-1: failed")
}

func TestBadRunsTouchNothing(t *testing.T) {
	r := newRunRig(t, 1, 2)
	flow := r.workflow("steps: [{id: a, TRACE}]")
	r.Run("exec", "--on", "role=none", "--", "true").Expect(1, "role=none")
	r.Run("exec", "--on", "host-1,host-9", "--", "true").Expect(1, "host-9")
	r.Run("exec", "--", "true").Expect(2, `"on"`)
	r.Run("exec", "--on", "all", "--", "").Expect(2, "empty")
	r.Run("run", "start", flow, "--on", "all", "--max-failures", "many").Expect(2, "--max-failures")
	r.Run("run", "start", flow, "--on", "all", "-p", "nothing=1").Expect(2, "nothing")
	r.Run("run", "start", r.workflow("steps: [{id: a, TRACE, timout: 1s}]"), "--on", "all").Expect(2, "flow.yaml:2:", `"timeout"`)
	r.Run("run", "start", r.workflow(`steps: [{id: a, run: [echo, "${{ host.labels.zone }}"]}]`), "--on", "all").Expect(1, `label "zone"`)
	r.Run("run", "start", r.workflow("rollout: {max_unavailable: {rak: 1}}\nsteps: [{id: a, TRACE}]"), "--on", "all").Expect(1, `label "rak"`)
	r.Run("run", "start", r.workflow("rollout: {waves: [1]}\nsteps: [{id: a, TRACE}]"), "--on", "all", "--plan").Expect(0, "wave 1: host-1\n", "wave 2: host-2\n")
	r.Run("run", "show", "nothing").Expect(1, "there is no run")

	viewer := clustertest.Decode[struct{ Token string }](r.Run("token", "create", "onlooker", "--role", "viewer", "-o", "json").Expect(0))
	context := r.Via()
	context.Token = viewer.Token
	clustertest.Check(t, context.Write(r.Path("viewer.json")))
	r.Run("--context", r.Path("viewer.json"), "run", "start", flow, "--on", "all").Expect(1, "operator")

	r.Run("run", "list").Expect(0, "There are no runs")
	r.expectStarts()
}

func TestLockstepSurvivesTheLeaderAndTheCommandLine(t *testing.T) {
	r := newRunRig(t, 3, 3)
	r.touch("hold-a-host-3", "hold-b", "hold-c")
	cli := r.Launch("run", "start", r.workflow("steps: [{id: a, TRACE}, {id: b, TRACE}, {id: c, TRACE}]"), "--on", "role=web")
	cli.AwaitOutput("Started run ")
	id := strings.TrimSuffix(strings.Fields(cli.Output())[2], ":")
	before := r.await(id, func(run *api.Run) bool { return run.Barriers[0].Done == 2 && run.Hosts[2].Progress == 50 })
	clustertest.Check(t, cli.Process.Signal(os.Interrupt))
	cli.Wait().Expect(1, "the run goes on", "step a: 2 of 3 done; waiting for host-3", "muster run watch "+id)

	// The results of two hosts are known only to them and to the controller that dies.
	first := r.Leader()
	first.Kill()
	r.await(id, func(run *api.Run) bool {
		return run.Progress == before.Progress && slices.Equal(run.Barriers[0].HeldBy, []string{"host-3"})
	})
	r.Restart(first)
	_, err := r.AddHosts(clustertest.Context(t), 1)
	clustertest.Check(t, err)
	watcher := r.Launch("run", "watch", id, "-o", "json")
	watcher.AwaitOutput("Watching run " + id)
	r.remove("hold-a-host-3")

	// Step b ends while there is no server at all.
	r.awaitTrace("+b host-1", "+b host-2", "+b host-3")
	for _, server := range r.Servers {
		server.Kill()
	}
	r.remove("hold-b")
	r.awaitTrace("-b host-1", "-b host-2", "-b host-3")
	r.Restart(r.Servers...)

	r.awaitTrace("+c host-1", "+c host-2", "+c host-3")
	r.Leader().Freeze()
	r.remove("hold-c")
	if run := clustertest.Decode[shownRun](watcher.Wait().Expect(0)); run.State != "succeeded" || len(run.Hosts) != 3 {
		t.Errorf("got %+v", run)
	}
	r.expectStarts("a 1 2 3", "b 1 2 3", "c 1 2 3")
	r.expectBefore("-a", "+b")
	r.expectBefore("-b", "+c")
	r.Run("exec", "--on", "host-1,host-2,host-3", "--", "true").Expect(0)
}

func TestAFailureStopsTheRolloutAndResumeFinishesIt(t *testing.T) {
	r := newRunRig(t, 1, 4)
	flow := r.workflow(`
params: {version: {type: string}}
rollout: {waves: [1, 3]}
steps:
  - {id: a, TRACE}
  - {id: migrate, once: true, on: rack=b, TRACE}
  - {id: b, retry: {attempts: 2, delay: 10ms}, TRACE}
  - {id: c, shell: 'echo "$MUSTER_PARAM_VERSION"'}
finally: [{id: f, TRACE}]`)
	r.touch("fail-b-host-3")
	r.Run("run", "start", flow, "--on", "all", "-p", "version=1.10").Expect(1, "step b failed on host-3: exit code 7", "no luck on host-3", "muster run resume")
	id := clustertest.Decode[[]shownRun](r.Run("run", "list", "-o", "json"))[0].ID
	r.expectEnd(id, "failed: succeeded skipped failed not_started")
	if host := clustertest.Decode[shownRun](r.Run("run", "show", id, "-o", "json").Expect(0)).Hosts[2]; host.Step != "b" || host.ExitCode != 7 {
		t.Errorf("got %+v", host)
	}
	r.expectStarts("a 1 2 3", "migrate 2", "b 1 2 3 3", "f 1 2 3")

	r.remove("fail-b-host-3", "trace")
	clustertest.Check(t, os.WriteFile(flow, []byte("steps: [{id: other, run: [false]}]"), 0o644))
	r.Run("run", "resume", id, "--watch").Expect(0, "4 hosts: 4 succeeded")
	r.expectStarts("a 4", "b 3 4", "f 2 3 4")
	r.Run("run", "logs", id).Expect(0, "host-3 b#2 | no luck on host-3\n", "host-4 c | 1.10\n")
	if got := r.Run("run", "logs", id, "host-3", "--step", "c").Expect(0).Stdout; got != "1.10\n" {
		t.Errorf("one host's step printed %q", got)
	}
	r.Run("run", "resume", id).Expect(1, "nothing to resume")
}

func TestAllHostsPrepareAndThenRestartByRack(t *testing.T) {
	r := newRunRig(t, 1, 3)
	flow := r.workflow("rollout: {max_unavailable: {rack: 1}}\nprepare: [{id: fetch, TRACE}]\nsteps: [{id: restart, TRACE}]")
	r.Run("run", "start", flow, "--on", "all", "--plan").Expect(0, "wave 1 (prepare only): host-1, host-2, host-3\n  wave 2: host-1, host-2\n  wave 3: host-3\n")
	r.touch("hold-fetch")
	id := r.detach(flow, "--on", "all")
	r.awaitTrace("+fetch host-1", "+fetch host-2", "+fetch host-3")
	r.remove("hold-fetch")
	r.expectEnd(id, "succeeded: succeeded succeeded succeeded")
	r.expectStarts("fetch 1 2 3", "restart 1 2 3")
	r.expectBefore("-fetch", "+restart")
	r.expectBefore("-restart host-1", "+restart host-3")
}

func TestPauseApproveAndCancel(t *testing.T) {
	r := newRunRig(t, 1, 2)
	r.touch("hold-a", "hold-left", "hold-right")
	id := r.detach(r.workflow(`
steps:
  - {id: a, TRACE}
  - {id: ask, approve: Is it quiet?}
  - parallel: [{id: left, TRACE}, {id: right, TRACE}]
finally: [{id: f, TRACE}]`), "--on", "all")
	r.awaitTrace("+a host-1", "+a host-2")
	r.Run("run", "pause", id).Expect(0, "paused")
	r.remove("hold-a")
	r.await(id, func(run *api.Run) bool { return len(run.Barriers) == 0 })
	r.Run("run", "approve", id).Expect(1, "waits for no approval")
	r.Run("run", "resume", id).Expect(0, "muster run approve", "Is it quiet?")
	r.Run("run", "approve", id).Expect(0, "running")

	r.awaitTrace("+left host-1", "+left host-2", "+right host-1", "+right host-2")
	r.Run("run", "cancel", id, "--watch").Expect(1, "cancelled by admin")
	r.expectEnd(id, "cancelled: failed failed")
	r.expectStarts("a 1 2", "left 1 2", "right 1 2", "f 1 2")

	r.remove("trace", "hold-left", "hold-right")
	r.Run("run", "resume", id, "--watch").Expect(0)
	r.expectStarts("left 1 2", "right 1 2", "f 1 2")
	if trace := r.trace(); len(trace) != 12 {
		t.Errorf("a cancelled step lived on: %q", trace)
	}
}

func TestRunsTakeTurnsOnAHost(t *testing.T) {
	r := newRunRig(t, 1, 2)
	r.touch("hold-first-host-1")
	first := r.detach(r.workflow("rollout: {waves: [1]}\nsteps: [{id: first, TRACE}]"), "--on", "all")
	r.awaitTrace("+first host-1")
	low := r.Launch("run", "start", r.workflow("steps: [{id: low, TRACE}]"), "--on", "all")
	low.AwaitOutput("waiting for run " + first + ", which holds host-1")
	high := r.detach(r.workflow("steps: [{id: high, TRACE}]"), "--on", "all", "--priority", "5")
	r.Run("run", "show", high).Expect(0, "pending", first)
	r.Run("exec", "--on", "all", "--read-only", "--", "true").Expect(0)

	r.remove("hold-first-host-1")
	low.Wait().Expect(0)
	r.expectBefore("-first host-1", "+high")
	r.expectBefore("-high", "+first host-2")
	r.expectBefore("-first", "+low")
}

func TestASilentHostBecomesUnreachable(t *testing.T) {
	t.Parallel()
	r := newRunRig(t, 1, 2)
	flow := r.workflow("steps: [{id: a, TRACE}, {id: b, TRACE}]")
	r.touch("hold-a")
	patient := r.detach(flow, "--on", "host-2", "--unreachable-after", "5m")
	r.awaitTrace("+a host-2")
	r.Hosts[1].Freeze()
	r.remove("hold-a")
	r.await(patient, func(run *api.Run) bool { return run.Hosts[0].Unresponsive })
	r.Run("run", "show", patient).Expect(0, "unresponsive: host-2")
	r.Run("exec", "--on", "all", "--read-only", "--unreachable-after", "3s", "--", "echo", "here").Expect(1, "== host-1: succeeded\nhere", "== host-2: unreachable")
	r.Hosts[1].Thaw()
	r.expectEnd(patient, "succeeded: succeeded")

	// The step ends while its agent is frozen, so the resumed run takes that result and does not redo it.
	r.remove("trace")
	r.touch("hold-a")
	id := r.detach(flow, "--on", "all", "--unreachable-after", "3s")
	r.awaitTrace("+a host-1", "+a host-2")
	r.Hosts[1].Freeze()
	r.remove("hold-a")
	r.expectEnd(id, "failed: skipped unreachable")
	r.expectStarts("a 1 2")
	clustertest.Eventually(t, func() error {
		return clustertest.Want(r.Run("exec", "--on", "host-2,status!=Up", "--plan", "true").Code == 0, "host-2 is still Up")
	})
	skipping := r.detach(r.workflow("steps: [{id: other, TRACE}]"), "--on", "all", "--skip-unreachable")
	r.expectEnd(skipping, "succeeded: succeeded skipped")
	r.Run("run", "watch", skipping).Expect(1, "left hosts out")

	r.Hosts[1].Thaw()
	clustertest.Check(t, r.AwaitUp(clustertest.Context(t), r.Hosts...))
	r.Run("run", "resume", id, "--watch").Expect(0)
	r.expectStarts("a 1 2", "b 1 2", "other 1")
}

func TestALostResultIsUnknownAndNeverRerunUnasked(t *testing.T) {
	r := newRunRig(t, 1, 1)
	// The first attempt kills its own supervisor, as a power cut would, so nobody learns how it ended.
	const step = `shell: 'sh ../step.sh; [ -e "$MUSTER_STEP" ] || { touch "$MUSTER_STEP"; kill -9 $PPID; }'`
	id := r.detach(r.workflow("steps: [{id: safe, idempotent: true, "+step+"}, {id: risky, retry: {attempts: 3}, "+step+"}]"), "--on", "all")
	r.expectEnd(id, "failed: unknown")
	r.Run("run", "resume", id).Expect(1, "risky", "host-1", "--rerun-unknown")
	r.expectStarts("safe 1 1", "risky 1")
	r.Run("run", "resume", id, "--rerun-unknown", "--watch").Expect(0)
	r.expectStarts("safe 1 1", "risky 1 1")
}

func TestNothingRunsTwiceWhenARelayOrAnAgentDies(t *testing.T) {
	t.Parallel()
	r := newRunRig(t, 1, 2)
	relays, err := r.AddHosts(clustertest.Context(t), 1, "--relay")
	clustertest.Check(t, err)
	clustertest.Eventually(t, func() error {
		r.Run("host", "rebalance", "host-1,host-2", "--to", "host-3")
		listed := r.Run("host", "list", "-o", "json").Stdout
		return clustertest.Want(strings.Count(listed, `"parent": "host-3"`) == 2, "the hosts are %s", listed)
	})
	r.touch("hold-a", "hold-b")
	id := r.detach(r.workflow("steps: [{id: a, TRACE}, {id: b, TRACE}]"), "--on", "host-1,host-2")
	r.awaitTrace("+a host-1", "+a host-2")
	relays[0].Kill()
	r.remove("hold-a")
	r.awaitTrace("+b host-1", "+b host-2")
	r.Hosts[0].Kill()
	r.remove("hold-b")
	r.awaitTrace("-b host-1")
	clustertest.Check(t, r.Hosts[0].Start())
	r.expectEnd(id, "succeeded: succeeded succeeded")
	r.expectStarts("a 1 2", "b 1 2")
}

func TestServersMachinesGoOneAtATime(t *testing.T) {
	r := newRunRig(t, 3, 0)
	for _, server := range r.Servers {
		join, err := r.JoinFlags(clustertest.Context(t), api.Rule_agent)
		clustertest.Check(t, err)
		r.Launch(append([]string{"agent", "--name", server.Name, "--listen", clustertest.FreeAddress(t), "--data-dir", r.Path(server.Name + "-agent")}, join...)...)
	}
	clustertest.Eventually(t, func() error {
		hosts, err := r.client.Hosts(clustertest.Context(t), "status=Up")
		return clustertest.Want(len(hosts) == 3, "Up: %v, %v", hosts, err)
	})
	r.Run("exec", "--on", "all", "--plan", "true").Expect(0, "wave 3: server-3\n")
	r.Run("exec", "--on", "all", "--plan", "--read-only", "true").Expect(0, "wave 1: server-1, server-2, server-3\n")

	lost := r.Followers()[0]
	lost.Kill()
	exec := r.Launch("exec", "--on", "all", "true")
	exec.AwaitOutput("the voting servers: at most 1 may be unavailable, and that counts " + lost.Name)
	r.Restart(lost)
	exec.Wait().Expect(0)
}

func TestSecretsReachOnlyTheStep(t *testing.T) {
	r := newRunRig(t, 1, 1)
	const secret = "correct horse battery"
	flow := r.workflow(`
params: {key: {type: string, secret: true}}
steps:
  - {id: use, run: [sh, -c, 'echo "key: $1"; printf %s "$1" | wc -c; exit 1', sh, "${{ params.key }}"]}`)
	start := []string{"run", "start", flow, "--on", "all", "-p", "key=" + secret}
	plan, result := r.Run(append(start, "--plan", "-o", "json")...).Expect(0), r.Run(append(start, "-o", "json")...).Expect(1)
	logs := r.Run("run", "logs", clustertest.Decode[shownRun](result).ID).Expect(0, "key: ", "21\n")
	if shown := plan.Stdout + result.Stdout + result.Stderr + logs.Stdout; strings.Contains(shown, secret) {
		t.Errorf("the secret is shown in:\n%s", shown)
	}
	clustertest.Check(t, filepath.WalkDir(r.Path(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(secret)) {
				t.Errorf("the secret is in %s", path)
			}
		}
		return nil
	}))
}

func TestOutputCanBeFollowed(t *testing.T) {
	r := newRunRig(t, 1, 1)
	r.touch("hold-a")
	id := r.detach(r.workflow("steps: [{id: a, shell: 'echo early; sh ../step.sh; printf late'}]"), "--on", "all")
	logs := r.Launch("run", "logs", id, "--follow")
	logs.AwaitOutput("host-1 a | early\n")
	r.remove("hold-a")
	logs.Wait().Expect(0, "host-1 a | late\n")
	if chunks := clustertest.Decode[[]map[string]any](r.Run("run", "logs", id, "-o", "json").Expect(0)); chunks[0]["output"] != "early\nlate" {
		t.Errorf("got %v", chunks)
	}
}
