package workflow_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

func past(id, selector string, started, ended int, plan *api.Plan) workflow.PastRun {
	return workflow.PastRun{ID: id, Selector: selector, Plan: plan, Started: time.Unix(int64(started), 0), Ended: time.Unix(int64(ended), 0)}
}

func command(argv ...string) *api.Plan { return workflow.Command(argv, workflow.DefaultTimeout) }

func record(t rapid.TB, runs ...workflow.PastRun) string {
	t.Helper()
	text, _, err := workflow.Record("again", runs)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestRecord(t *testing.T) {
	const greet = "name: greet\nparams: {who: }\nsteps: [{id: hi, shell: echo $MUSTER_PARAM_WHO}]\nfinally: [{id: bye, unmute: true}]"
	got := record(t,
		past("r3", "role=db", 3, 5, command("backup", "1.10")),
		past("r1", "all", 0, 1, compile(t, greet, params("who=ann")).Plan),
		past("r2", "all", 2, 4, command("/bin/echo", "${{ item }}")),
		past("r4", "all", 6, 7, compile(t, greet, params("who=bob")).Plan))
	const want = `name: again
description: Recorded from r1, r2, r3, r4
params:
  who: {default: ann, enum: [ann]}
  who_2: {default: bob, enum: [bob]}
steps:
  - id: hi
    shell: echo $MUSTER_PARAM_WHO
  - id: bye
    unmute: true
  - parallel:
      - id: echo
        run: [/bin/echo, '${{ ''${{'' }} item }}']
      - id: backup
        on: role=db
        run: [backup, '1.10']
  - id: hi-2
    shell: echo $MUSTER_PARAM_WHO_2
finally:
  - id: bye-2
    unmute: true
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestRecordingKeepsOrderAndArguments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var runs []workflow.PastRun
		var ids []string
		args := map[string]string{}
		for i := range rapid.IntRange(1, 7).Draw(t, "runs") {
			id, started := fmt.Sprint("c", i), rapid.IntRange(0, 10).Draw(t, "started")
			args[id] = strings.ReplaceAll(rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", "~", "null", "$${{{", "a\r\n b\n"})).Draw(t, "argument"), "\x00", "")
			runs, ids = append(runs, past(id, "all", started, started+rapid.IntRange(1, 5).Draw(t, "length"), command(id, args[id]))), append(ids, id)
		}
		want := order{}
		for _, a := range runs {
			for _, b := range runs {
				if !a.Ended.After(b.Started) {
					want[[2]string{a.ID, b.ID}] = true
				}
			}
		}
		text := record(t, runs...)
		graph := compile(t, text, params()).Plan.GetSteps()
		if got := runOrder(t, graph); !maps.Equal(got, want.closure(ids)) {
			t.Fatalf("%s\nhas order %v, want %v", text, got, want)
		}
		for _, step := range graph.GetSteps() {
			if argv := step.GetRun().GetArgv(); argv != nil && plantext.Show(argv[1]) != args[step.GetId()] {
				t.Fatalf("%s\n%s lost its argument %q", text, step.GetId(), args[step.GetId()])
			}
		}
	})
}

// everything has each key of the workflow file.
const everything = `
name: everything
description: Each key once.
params:
  v: {type: number, default: 1.10, enum: [1.10, 2], description: A version.}
  key: {secret: true, required: true}
rollout: {waves: [1, 50%], soak: 1m, max_failures: 10%, max_unavailable: {rack: 1}}
prepare: [{id: fetch, run: [x]}]
steps:
  - {id: a, run: [x, "${{ params.key }}-${{ host.name }}"], user: app, dir: /srv, env: {A: "${{ host.labels.rack }}"}, description: First.}
  - {id: b, shell: "true", timeout: 5s, retry: {attempts: 2, delay: 3s}, idempotent: true, once: true, alert: {severity: page, summary: Look}}
  - {id: c, script: {src: lib/stop.sh, args: [1]}, for_each: {items: [p], parallel: true}}
  - id: d
    on: role=web
    parallel:
      - {id: e, on: rack=a, push: {src: app.conf, dest: x, mode: "0600", owner: app, group: 10, template: true}}
      - id: f
        sequence:
          - {id: g, wait: {for: 1s}}
          - {id: h, wait: {until: "true", every: 2s}}
          - {id: i, reboot: {command: [halt]}, needs: [g, h]}
          - {id: j, restart_agent: true, needs: h}
  - {id: k, approve: {message: "Go?"}}
  - {id: l, mute: {for: 5m, comment: Patching}}
  - {id: out, drain: {pool: billing}}
  - {id: in, undrain: billing, timeout: 1m}
  - {id: m, use: greet, with: {}}
finally:
  - {id: n, unmute: true, alert: true}
`

func TestRecordingOfOneRunCompilesToTheSamePlan(t *testing.T) {
	essence := func(plan *api.Plan) string {
		lines := []string{plan.GetRollout().String()}
		for _, step := range append(plan.GetSteps().GetSteps(), plan.GetFinally().GetSteps()...) {
			step = step.CloneVT()
			step.Id, step.Scope = "", 0
			lines = append(lines, step.String())
		}
		return strings.Join(lines, "\n")
	}
	plan := compile(t, everything, params("key=k")).Plan
	text := record(t, past("r", "all", 0, 1, plan))
	if got, want := essence(compile(t, text, params("key=k")).Plan), essence(plan); got != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", text, got, want)
	}
}
