package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/clustertest"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
)

// traceScript is what the steps of these tests run. It notes its start and its end in one file for
// all hosts. In between it waits while a file hold-STEP or hold-STEP-HOST exists, and then it fails
// if there is a file fail-STEP-HOST.
const traceScript = `cd ..
echo "+$MUSTER_STEP $MUSTER_HOST" >> trace
echo 50 > "$MUSTER_PROGRESS"
while [ -e "hold-$MUSTER_STEP" ] || [ -e "hold-$MUSTER_STEP-$MUSTER_HOST" ]; do sleep 0.05; done
if [ -e "fail-$MUSTER_STEP-$MUSTER_HOST" ]; then echo "no luck on $MUSTER_HOST"; exit 7; fi
echo "-$MUSTER_STEP $MUSTER_HOST" >> trace
`

// runRig is a cluster whose steps can be held, failed and traced.
type runRig struct {
	*clustertest.Cluster
	t      *testing.T
	client *client.Client
}

func newRunRig(t *testing.T, servers, hosts int) *runRig {
	t.Helper()
	c := clustertest.Start(t, devcluster.Options{Servers: servers, Hosts: hosts})
	clustertest.Check(t, os.WriteFile(c.Path("step.sh"), []byte(traceScript), 0o644))
	return &runRig{c, t, c.Open()}
}

// workflow writes a workflow in which each TRACE is a step that runs traceScript.
func (r *runRig) workflow(text string) string {
	return clustertest.WriteFile(r.t, "flow.yaml", "name: flow\n"+strings.ReplaceAll(text, "TRACE", "run: [sh, ../step.sh]"))
}

func (r *runRig) touch(names ...string) {
	for _, name := range names {
		clustertest.Check(r.t, os.WriteFile(r.Path(name), nil, 0o644))
	}
}

func (r *runRig) remove(names ...string) {
	for _, name := range names {
		clustertest.Check(r.t, os.Remove(r.Path(name)))
	}
}

func (r *runRig) trace() []string {
	data, _ := os.ReadFile(r.Path("trace")) // It is missing until a step has run.
	return strings.FieldsFunc(string(data), func(c rune) bool { return c == '\n' })
}

func (r *runRig) awaitTrace(lines ...string) {
	r.t.Helper()
	clustertest.Eventually(r.t, func() error {
		trace := r.trace()
		missing := slices.ContainsFunc(lines, func(line string) bool { return !slices.Contains(trace, line) })
		return clustertest.Want(!missing, "the trace lacks some of %q: %q", lines, trace)
	})
}

// expectStarts checks how often each step has started on each host, given as "STEP HOST HOST…".
func (r *runRig) expectStarts(steps ...string) {
	r.t.Helper()
	var want []string
	for _, step := range steps {
		words := strings.Fields(step)
		for _, host := range words[1:] {
			want = append(want, fmt.Sprintf("+%s host-%s", words[0], host))
		}
	}
	got := slices.DeleteFunc(r.trace(), func(line string) bool { return line[0] != '+' })
	if slices.Sort(want); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		r.t.Fatalf("started %q; want %q", got, want)
	}
}

// expectBefore checks that every line of the trace that starts with first precedes every one that starts with then.
func (r *runRig) expectBefore(first, then string) {
	r.t.Helper()
	trace := r.trace()
	at := slices.IndexFunc(trace, func(line string) bool { return strings.HasPrefix(line, then) })
	isFirst := func(line string) bool { return strings.HasPrefix(line, first) }
	if at < 0 || !slices.ContainsFunc(trace[:at], isFirst) || slices.ContainsFunc(trace[at:], isFirst) {
		r.t.Fatalf("%q should come before %q in %q", first, then, trace)
	}
}

// detach starts a run of a file, and returns its id.
func (r *runRig) detach(file string, flags ...string) string {
	r.t.Helper()
	return strings.TrimSpace(r.Run(append([]string{"run", "start", file, "--detach"}, flags...)...).Expect(0).Stdout)
}

func (r *runRig) await(id string, condition func(*api.Run) bool) (run *api.Run) {
	r.t.Helper()
	clustertest.Eventually(r.t, func() (err error) {
		if run, err = r.client.Run(clustertest.Context(r.t), id); err != nil {
			return err
		}
		return clustertest.Want(condition(run), "the run is %v", run)
	})
	return run
}

// expectEnd waits for the end of a run, and checks it against "STATE: RESULT RESULT…".
func (r *runRig) expectEnd(id, want string) *api.Run {
	r.t.Helper()
	run, err := r.client.WaitRun(clustertest.Context(r.t), id)
	clustertest.Check(r.t, err)
	got := run.State.String() + ":"
	for _, host := range run.Hosts {
		got += " " + host.Result.String()
	}
	if got != want {
		r.t.Fatalf("the run ended as %q, not %q: %v", got, want, run)
	}
	return run
}

// shownRun is the part of `-o json` that scripts rely on.
type shownRun struct {
	ID       string `json:"id"`
	State    string `json:"state"`
	Progress int    `json:"progress"`
	Hosts    []struct {
		Name     string `json:"name"`
		Result   string `json:"result"`
		Step     string `json:"step"`
		Progress int    `json:"progress"`
		ExitCode int    `json:"exit_code"`
		Output   string `json:"output"`
	} `json:"hosts"`
}
