package workflow_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/internal/workflow/draw"
	"github.com/muster-fleet/muster/internal/workflow/plantext"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// files lie beside every workflow in these tests.
var files = map[string]string{
	"app":           "\x00binary",
	"app.conf":      "v=${{ params.v }}\r\nhost=${{host.name}} rack=${{ host.labels.rack }} key=${{ params.key }}\n${{ config.web/db/host }}:${{ config.web/db/port }} ${{ '${{' }}",
	"bad.conf":      "ok\n  x=${{ params.nope }}",
	"lib/db.yaml":   "params: {who: , key: {secret: true, required: false}}\nsteps: [{id: stop, script: {src: stop.sh, args: ['${{ params.who }}', '${{ params.key }}']}}]\nfinally: [{id: start, run: [start]}]",
	"lib/stop.sh":   "true",
	"loop.yaml":     "steps: [{use: back.yaml}]",
	"back.yaml":     "steps: [{use: loop.yaml}]",
	"rollout.yaml":  "rollout: {waves: [1]}\nsteps: [{run: [x]}]",
	"doubling.yaml": "params: {n: {type: list}}\nsteps: [{for_each: '${{ params.n }}', run: [x]}]",
}

func source(text string) workflow.Source {
	var list []*api.WorkflowFile
	for name, content := range files {
		list = append(list, &api.WorkflowFile{Name: name, Content: []byte(content)})
	}
	bundle, _ := workflow.NewBundle(list, nil) // Files with content are always valid.
	return workflow.Source{Name: "w.yaml", Text: text, Files: bundle}
}

func compile(t rapid.TB, text string, options workflow.Options) *workflow.Compiled {
	t.Helper()
	compiled, err := workflow.Compile(source(text), options)
	if err != nil {
		t.Fatalf("%.2000s\n%v", text, err)
	}
	return compiled
}

func params(pairs ...string) workflow.Options {
	options := workflow.Options{Params: map[string]string{}, Cluster: cluster{}}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		options.Params[name] = value
	}
	return options
}

type cluster struct{}

func (cluster) Template(name string, version uint64) (workflow.Source, error) {
	switch name {
	case "greet":
		return workflow.Source{Name: "greet@2", Template: name, Text: fmt.Sprintf("steps: [{id: hi, run: [hi, %d]}]", version)}, nil
	case "away":
		return workflow.Source{}, api.Errorf(api.Error_unavailable, "no leader")
	}
	return workflow.Source{}, api.Errorf(api.Error_not_found, "no stored workflow %s", name)
}

func (cluster) Config(store, path string) ([]byte, error) {
	value, ok := map[string]string{"web/db/host": `"db\u0031 ${{ item }}"`, "web/db/port": "5.10"}[store+path]
	if !ok {
		return nil, api.Errorf(api.Error_not_found, "nothing at %s", path)
	}
	return []byte(value), nil
}

func TestTree(t *testing.T) {
	const text = `
name: upgrade
params:
  version: {type: string}
  services: {type: list, default: [api, worker]}
steps:
  - {id: precheck, shell: "test -w .\ndf -P ."}
  - mute: {for: 30m}
  - id: deliver
    on: role=web
    parallel:
      - {id: binary, push: {src: ./app, dest: bin/, mode: 0755}}
      - {id: greeting, use: greet@1}
  - id: restart
    for_each: ${{ params.services }}
    run: [ctl, "${{ item }}", "v${{ params.version }}"]
    retry: {attempts: 3}
    alert: true
  - {id: db, use: lib/db.yaml, with: {who: "${{ host.name }}"}}
  - sequence:
      - {id: a, wait: 90s}
      - {id: b, approve: "Go \e[2J?", once: true}
      - {id: a2, wait: 1h, needs: a}
      - {id: c, reboot: true, needs: [a2, b]}
      - {id: d, restart_agent: true, needs: b}
      - {id: d2, wait: {until: up}, needs: b}
finally:
  - {id: loud, unmute: true}
`
	const want = `upgrade  (sequence)
├─ precheck  shell test -w . ↵ df -P .
├─ mute-2  mute for 30m
├─ deliver  (parallel)
│  ├─ binary  push app to bin/app  [on role=web]
│  └─ greeting  (sequence)
│     └─ greeting/hi  run hi 1  [on role=web]
├─ restart  (sequence)
│  ├─ restart[api]  run ctl api v1.10  [3 attempts; alerts]
│  └─ restart[worker]  run ctl worker v1.10  [3 attempts; alerts]
├─ db  (sequence)
│  ├─ db/stop  script lib/stop.sh ${{ host.name }} ""
│  └─ db/start  run start
└─ (by needs)
   ├─ (sequence)
   │  ├─ a  wait 1m30s
   │  └─ a2  wait 1h
   ├─ b  approve Go �[2J?  [once]
   ├─ c  reboot  [needs a2, b]
   └─ (parallel)  [needs b]
      ├─ d  restart the agent
      └─ d2  wait until up
finally  (sequence)
├─ finally/db/start  run start  [if not yet done]
└─ loud  unmute
`
	for name, variant := range map[string]string{"plain": text, "Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "  \r\n")} {
		if got := draw.Tree(compile(t, variant, params("version=1.10")).Plan); got != want {
			t.Errorf("%s:\n%s\nwant:\n%s", name, got, want)
		}
	}
}

func TestDiagramsKeepUsersTextInLabels(t *testing.T) {
	plan := compile(t, `steps: [{id: end, shell: 'echo "]; <b>\'}, {parallel: [{id: a, wait: 1s}, {id: b, wait: 1s}]}]`, params()).Plan
	for got, wants := range map[string][]string{
		draw.Mermaid(plan): {`s0["end<br/>shell echo #34;]; #60;b#62;#92;"]`, `["(parallel)"]`, "s0 --> s1", "s0 --> s2"},
		draw.DOT(plan):     {`s0 [label="end\nshell echo \"]; <b>\\"];`, `label="(parallel)"`, "s0 -> s1;", "s0 -> s2;"},
	} {
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("no %s in\n%s", want, got)
			}
		}
	}
}

func TestValuesReachCommandsUnchanged(t *testing.T) {
	const text = `
params: {a: , key: {secret: true}, list: {type: list}}
steps:
  - {id: s, use: lib/db.yaml, with: {who: "<${{ params.a }}|${{ host.labels.x }}>", key: "${{ params.key }}"}}
  - {for_each: "${{ params.list }}", run: [x, "${{ item }}", "${{ params.list }}"]}`
	awkward := rapid.SampledFrom([]string{"${{ host.name }}", "${{", "}}", "1.10", "no", "007", " ", "\n", "'", `"`, "$(id)", `\`, ",", "é"})
	rapid.Check(t, func(t *rapid.T) {
		value := strings.Join(rapid.SliceOf(awkward).Draw(t, "pieces"), "")
		list := (&yamldoc.Node{Kind: yamldoc.List, Items: []*yamldoc.Node{{Kind: yamldoc.String, Text: value}, {Kind: yamldoc.String, Text: value}}}).JSON()
		compiled := compile(t, text, params("a="+value, "key=hunter2"+value, "list="+string(list)))
		if strings.Contains(compiled.Plan.String(), "hunter2") {
			t.Fatal("the plan holds the secret")
		}
		host := plantext.Values{Host: "h", Labels: map[string]string{"x": value}, Secrets: compiled.Secrets}
		steps := compiled.Plan.GetSteps().GetSteps()
		last := steps[len(steps)-1]
		got, err := host.RenderAll(append(steps[1].GetScript().GetArgs(), last.GetRun().GetArgv()...))
		want := []string{"<" + value + "|" + value + ">", "hunter2" + value, "x", value, value, value}
		if err != nil || fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) || last.GetItem() != value || last.GetId() == steps[len(steps)-2].GetId() {
			t.Fatalf("got %q, %v, item %q, id %q; want %q", got, err, last.GetItem(), last.GetId(), want)
		}
	})
}

func TestParameterSources(t *testing.T) {
	options := params("a= typed ", "list=x, y", "flag=TRUE")
	options.ParamsFile, _ = yamldoc.Parse("p.yaml", []byte("a: lost\nb: 1.10\nc: 007\nn: 2.50"))
	plan := compile(t, `
params: {a: , b: , c: , d: {default: no}, n: {type: number}, flag: {type: bool}, list: {type: list}, none: {required: false}}
steps: [{run: [x]}]`, options).Plan
	var got []string
	for _, p := range plan.GetScopes()[0].GetParams() {
		got = append(got, plantext.ParamVariable(p.GetName())[len("MUSTER_PARAM_"):]+"="+plantext.Show(p.GetValue()))
	}
	if want := "A= typed ;B=1.10;C=007;D=no;N=2.50;FLAG=true;LIST=x\ny"; strings.Join(got, ";") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPushedTemplate(t *testing.T) {
	const text = "params: {v: , key: {secret: true}}\nsteps: [{push: {src: app.conf, dest: x, template: true}}]"
	compiled := compile(t, text, params("v=${{ host.name }}", "key=k"))
	step := compiled.Plan.GetSteps().GetSteps()[0]
	host := plantext.Values{Host: "h1", Labels: map[string]string{"rack": "a"}, Secrets: compiled.Secrets}
	var got strings.Builder
	if err := host.Fill(&got, strings.NewReader(files["app.conf"]), step.GetPush().GetHoles()); err != nil {
		t.Fatal(err)
	}
	if want := "v=${{ host.name }}\r\nhost=h1 rack=a key=k\ndb1 ${{ item }}:5.10 ${{"; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
	host.Labels = nil
	if err := host.Fill(&got, strings.NewReader(files["app.conf"]), step.GetPush().GetHoles()); err == nil || fmt.Sprint(plantext.Labels(step)) != "[rack]" {
		t.Errorf("without the label: %v; labels %v", err, plantext.Labels(step))
	}
	if !compile(t, text, workflow.Options{Draft: true}).NeedsCluster {
		t.Error("config values were taken as checked without a cluster")
	}
}

func TestUsedCleanupIsGuarded(t *testing.T) {
	plan := compile(t, "steps: [{run: [x]}, {id: db, use: lib/db.yaml, with: {who: me}}]", params()).Plan
	steps, guard := plan.GetSteps().GetSteps(), plan.GetFinally().GetSteps()[0].GetGuard()
	entered := steps[guard.GetEntered()]
	if steps[guard.GetTwin()].GetId() != "db/start" || entered.GetJoin() == nil || fmt.Sprint(entered.GetNeeds()) != "[0]" {
		t.Errorf("guard %v in %v", guard, steps)
	}
}

func TestOutageIsNotBlamedOnTheFile(t *testing.T) {
	if _, err := workflow.Compile(source("steps: [{use: away}]"), params()); !api.HasCode(err, api.Error_unavailable) {
		t.Errorf("got %v", err)
	}
}
