package workflow_test

import (
	"strings"
	"testing"

	"github.com/muster-fleet/muster/internal/workflow"
)

// Each mistake gets one message, at its own position.
func TestMistakes(t *testing.T) {
	const ok = "\nsteps: [{run: [x]}]"
	hundred := "[" + strings.Repeat("a,", 99) + "a]"
	huge := "l=" + strings.Repeat(strings.Repeat("x", 99)+",", 2000) + "x"
	for _, c := range []struct{ text, param, want string }{
		{"", "", "1:1: a workflow must be a mapping"},
		{"name: x", "", `1:1: a workflow needs "steps"`},
		{"step: []", "", `1:1: unknown key "step"; did you mean "steps"?`},
		{"steps: []", "", "1:8: steps has no steps"},
		{"steps: [ls]", "", "1:9: a step must be a mapping"},
		{"steps: [{id: a}]", "", "1:9: this step does nothing"},
		{"steps: [{shel: x}]", "", `1:10: unknown key "shel"; did you mean "shell"?`},
		{"steps: [{run: [x], shell: y}]", "", `1:20: a step does one thing`},
		{"steps: [{run: ls -l}]", "", "1:15: run takes a list"},
		{"steps: [{run: []}]", "", "1:15: run names no program"},
		{"steps: [{run: [ls, ~]}]", "", `1:20: an element of run has no value; for the text "~", put it in quotes`},
		{"steps: [{id: a b, run: [x]}]", "", `1:14: id: "a b" is not a valid name`},
		{"steps: [{id: a, run: [x]}]\nfinally: [{id: a, run: [x]}]", "", `2:16: the id "a" is already used on line 1`},
		{"steps: [{run: [x], timeout: 30}]", "", "1:29: timeout must be a duration with a unit"},
		{"steps: [{run: [x], timeout: 0s}]", "", "1:29: timeout must be from 1ms"},
		{"steps: [{run: [x], once: yes}]", "", "1:26: once must be true or false"},
		{"steps: [{run: [x], retry: 3}]", "", "1:27: retry must be a mapping with keys such as attempts"},
		{"steps: [{run: [x], retry: {attempts: 0}}]", "", "1:38: attempts must be a whole number from 1"},
		{"steps: [{run: [x], on: 'role='}]", "", `1:24: selector "role="`},
		{"steps: [{run: [x], on: '${{ host.name }}'}]", "", "1:24: on cannot depend on the host"},
		{"steps: [{run: [x], env: {MUSTER_RUN: 1}}]", "", "1:26: variables that start with MUSTER_"},
		{"steps: [{run: [x], env: {A=B: 1}}]", "", "cannot name an environment variable"},
		{"steps: [{drain: true}]", "", "1:17: name the pool"},
		{"steps: [{reboot: false}]", "", "1:18: write reboot: true"},
		{"steps: [{wait: {for: 1s, until: x}}]", "", "1:16: wait takes either"},
		{ok + "\nfinally: [{approve: true}]", "", "3:21: finally must end without"},

		// An option that would be ignored.
		{"steps: [{parallel: [{run: [x]}], timeout: 1m}]", "", `1:34: "timeout" would have no effect on this parallel step`},
		{"steps: [{reboot: true, retry: {attempts: 2}}]", "", `1:24: "retry" would have no effect on this reboot step`},
		{"steps: [{wait: 1s, env: {A: b}}]", "", `1:20: "env" would have no effect on this wait step`},
		{"steps: [{use: rollout.yaml}]", "", "1:15: the rollout at rollout.yaml:1:10 would be ignored"},
		{"rollout: {soak: 1m}" + ok, "", "1:17: soak is the pause between waves"},
		{"rollout: {soak: 1m, waves: [100%]}" + ok, "", "1:17: soak is the pause between waves"},
		{"rollout: {waves: [2, 2]}" + ok, "", "1:18: waves must rise"},
		{"rollout: {waves: [100%, 3]}" + ok, "", "1:18: waves must rise"},
		{"rollout: {waves: [150%]}" + ok, "", `1:18: a wave: "150%" is not`},
		{"rollout: {max_unavailable: {rack: 0}}" + ok, "", "1:35: max_unavailable of 0 would let no host start"},
		{"params: {a: {required: true, default: x}}" + ok, "a=1", "1:24: a required parameter's default would never be used"},

		// Order.
		{"steps: [{id: build, run: [x]}, {run: [x], needs: [biuld]}]", "", `1:51: no step in this list has the id "biuld"; did you mean "build"?`},
		{"steps: [{id: a, run: [x], needs: a}]", "", "1:34: these steps need each other in a cycle: a -> a"},
		{"steps:\n- {id: z, run: [x], needs: b}\n- {id: a, run: [x], needs: c}\n- {id: b, run: [x], needs: a}\n- {id: c, run: [x], needs: b}", "", "4:28: these steps need each other in a cycle: b -> a -> c -> b"},

		// Parameters and expressions.
		{"params:\n  v: {type: string}" + ok, "", `2:3: missing parameter "v"; give it with -p v=VALUE`},
		{"params: {version: {default: a}}" + ok, "versiom=1", `no parameter "versiom"; did you mean "version"?`},
		{"params: {n: {type: number}}" + ok, "n=ten", `parameter "n" must be a number`},
		{"params: {n: {type: bool, default: no}}" + ok, "", `1:35: parameter "n" must be true or false`},
		{"params: {n: {enum: [a, b]}}" + ok, "n=c", `parameter "n" must be one of a, b, not "c"`},
		{"params: {n: {type: list, default: a}}" + ok, "", `1:35: parameter "n" is a list`},
		{"params: {n: {type: list}}" + ok, "n=a,", `parameter "n" has an empty item`},
		{"params: {n: {type: strnig}}" + ok, "n=1", `1:20: unknown type "strnig"; did you mean "string"?`},
		{"params: {n: }" + ok, "n=\xff", "must be UTF-8"},
		{"params: {n: }" + ok, "n=" + strings.Repeat("x", 200_000), "longer than the 127 KiB"},
		{"params: {a-b: {default: 1}, A_B: {default: 1}}" + ok, "", "1:29: parameters \"a-b\" and \"A_B\" would both be MUSTER_PARAM_A_B"},
		{"params: {k: {secret: true, default: x}}" + ok, "k=1", "1:10: the secret parameter"},
		{"params: {k: {secret: true}}\nsteps: [{run: [x], dir: '${{ params.k }}'}]", "k=1", "2:25: dir cannot hold a secret"},
		{"params: {k: {secret: true}}\nsteps: [{run: [x], for_each: ['${{ params.k }}']}]", "k=1", "an item of for_each cannot depend on the host or on a secret"},
		{"params: {v: }\nsteps: [{shell: 'echo ${{ params.v }}'}]", "v=1", `2:17: shell text cannot hold ${{ }}, because the shell would read the value as code; write "$MUSTER_PARAM_V"`},
		{"params: {dir: }\nsteps: [{shell: 'ls $MUSTER_PARAM_DRI ${MUSTER_PARAM_X:-}'}]", "dir=1", `no parameter sets MUSTER_PARAM_DRI; did you mean "MUSTER_PARAM_DIR"?`},
		{"params: {l: {type: list}}\nsteps: [{shell: 'echo $MUSTER_PARAM_L'}]", huge, "2:17: MUSTER_PARAM_L would be longer"},
		{"params: {l: {type: list}}\nsteps: [{run: ['-${{ params.l }}']}]", "l=a", "params.l is a list"},
		{"params: {l: }\nsteps: [{run: [x], for_each: '${{ params.l }}'}]", "l=a", "for_each must be a list"},
		{"steps: [{run: ['${{ item }}']}]", "", "1:16: ${{ item }} has a value only in"},
		{"steps: [{run: ['${{ hots.name }}']}]", "", `did you mean "host.name"?`},
		{"steps: [{run: ['${{ host.name }']}]", "", "has no closing }}"},
		{"steps: [{run: ['${{ params.v }}'], for_each: []}]", "", `1:16: no parameter "v" is declared`},
		{"steps: [{run: [x], for_each: [a], parallel: true}]", "", "1:35: to run a loop's items at once"},
		{"steps: [{run: ['${{ config.web/nope }}']}]", "", "1:16: nothing at /nope"},

		// Files and other workflows.
		{"steps: [{push: {src: ap, dest: x}}]", "", `1:22: no file "ap" came with the workflow; did you mean "app"?`},
		{"steps: [{push: {src: app}}]", "", `1:16: push needs "dest"`},
		{"steps: [{push: {src: app, dest: x, mode: 999}}]", "", "1:42: mode must be octal"},
		{"steps: [{push: {src: app, dest: x, template: true}}]", "", "1:22: app is binary"},
		{"steps: [{push: {src: bad.conf, dest: x, template: true}}]", "", `bad.conf:2:5: no parameter "nope"`},
		{"steps: [{use: loop.yaml}]", "", "back.yaml:1:15: these workflows use each other in a cycle: loop.yaml -> back.yaml -> loop.yaml"},
		{"steps: [{use: absent}]", "", "1:15: no stored workflow absent"},
		{"steps: [{use: greet@0}]", "", "versions count from 1"},
		{"steps: [{use: lib/db.yaml}]", "", `1:15: lib/db.yaml needs the parameter "who"`},
		{"steps: [{use: lib/db.yaml, with: {who: a, key: plain}}]", "", `1:43: parameter "key" is secret`},

		// Limits.
		{"steps: [{for_each: &h " + hundred + ", sequence: [{for_each: *h, use: doubling.yaml, with: {n: *h}}]}]", "", "the workflow expands to more than"},
		{"steps: [{for_each: &h " + hundred + ", sequence: [{for_each: *h, shell: " + strings.Repeat("x", 100_000) + "}]}]", "", "expands to more than 6 MiB"},
		{"steps: [{for_each: &h " + hundred + ", sequence: [{for_each: *h, sequence: [{run: [x], description: " + strings.Repeat("x", 100_000) + "}]}]}]", "", "expands to more than 6 MiB"},
	} {
		options := params()
		if c.param != "" {
			options = params(c.param)
		}
		_, err := workflow.Compile(source(c.text), options)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200s\n got: %.600v\nwant: %s", c.text, err, c.want)
		}
	}
}
