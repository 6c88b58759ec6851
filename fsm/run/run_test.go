package run_test

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/selector"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
	"github.com/muster-fleet/muster/internal/workflow"
)

type failer interface {
	Fatalf(format string, args ...any)
}

// fleet is hosts that are all Up, in racks a and b by turns.
type fleet []selector.Host

func (f fleet) find(name string) int {
	at, _ := slices.BinarySearchFunc(f, name, func(h selector.Host, name string) int { return strings.Compare(h.Name, name) })
	return at
}

func (f fleet) Host(name string) (run.Host, bool) { return run.Host{Name: name, Up: true}, true }

func (f fleet) Label(host, key string) string { return f[f.find(host)].Labels[key] }

func (f fleet) Hosts() iter.Seq[run.Host] {
	return func(yield func(run.Host) bool) {
		for i := 0; i < len(f) && yield(run.Host{Name: f[i].Name, Up: true}); {
			i++
		}
	}
}

type engine struct {
	*run.State
	t     failer
	world run.World
	hosts fleet
	now   time.Duration
}

func newEngine(t failer, hosts int) *engine {
	e := &engine{State: run.New(), t: t, now: time.Second}
	for i := range hosts {
		e.hosts = append(e.hosts, selector.Host{Name: fmt.Sprintf("h%05d", i), Labels: map[string]string{"rack": "ab"[i%2 : i%2+1]}})
	}
	e.world = run.World{Locks: lock.New(), Fleet: e.hosts}
	return e
}

func (e *engine) apply(command *statepb.RunCommand) error {
	_, err := e.Apply(&txn.Tx{Now: e.now}, e.world, command)
	e.world.Locks.TakeChanges()
	return err
}

func (e *engine) must(err error) {
	if err != nil {
		e.t.Fatalf("%v", err)
	}
}

func (e *engine) after(elapsed time.Duration) {
	e.now += elapsed
	e.Expire(&txn.Tx{Now: e.now}, e.world)
}

func (e *engine) start(id, source string, hosts []selector.Host, options *api.RunOptions) {
	compiled, err := workflow.Compile(workflow.Source{Name: "w", Text: source}, workflow.Options{})
	e.must(err)
	spec := &statepb.RunSpec{Id: id, Plan: compiled.Plan, Options: options}
	e.must(run.Prepare(spec, hosts))
	e.must(e.apply(&statepb.RunCommand{Op: &statepb.RunCommand_Start{Start: spec}}))
}

func (e *engine) get(id string) *run.Run {
	r, err := e.Get(id)
	e.must(err)
	return r
}

func (e *engine) barrier(id string, word uint64, outcomes ...*statepb.HostOutcome) {
	e.must(e.apply(&statepb.RunCommand{Op: &statepb.RunCommand_Barrier{Barrier: &statepb.Barrier{Run: id, Word: word, Outcomes: outcomes}}}))
}

// finish lets every word of a run succeed, and returns the most that were open at once.
func (e *engine) finish(id string) (widest int) {
	for r := e.get(id); !r.Over(); r = e.get(id) {
		widest = max(widest, len(r.Status.Words))
		e.barrier(id, r.Status.Words[0].Number)
	}
	return widest
}

func (e *engine) save() []byte {
	var snapshot bytes.Buffer
	w := table.NewWriter(&snapshot)
	e.Save(w)
	e.must(w.Flush())
	return snapshot.Bytes()
}

// model stands in for the agents, and knows what has really run where.
type model struct {
	*engine
	done    map[string]bool // by run, step and host
	started int
}

func doneKey(r *run.Run, step uint32, host string) string {
	if r.Step(step).Once {
		host = ""
	}
	return fmt.Sprint(r.Spec.Id, " ", step, " ", host)
}

func randomWorkflow(t *rapid.T) string {
	var steps []string
	for i := range rapid.IntRange(1, 6).Draw(t, "steps") {
		var needs []string
		for j := range i {
			if rapid.Bool().Draw(t, "needs") {
				needs = append(needs, fmt.Sprint("s", j))
			}
		}
		extra := rapid.SampledFrom([]string{"", "", ", on: rack=a", ", once: true", ", retry: {attempts: 2, delay: 1s}", ", idempotent: true"}).Draw(t, "extra")
		steps = append(steps, fmt.Sprintf("{id: s%d, run: [x], needs: [%s]%s}", i, strings.Join(needs, ", "), extra))
	}
	rollout := rapid.SampledFrom([]string{
		"", "waves: [1, 50%], soak: 1s", "max_failures: 1", "max_unavailable: {rack: 1}, max_failures: 100%",
	}).Draw(t, "rollout")
	prepare := rapid.SampledFrom([]string{"", "", "prepare: [{id: p, run: [x]}, {id: q, run: [x], on: rack=a}], "}).Draw(t, "prepare")
	return fmt.Sprintf("{name: w, rollout: {%s}, %ssteps: [%s], finally: [{id: f, run: [x]}]}", rollout, prepare, strings.Join(steps, ", "))
}

// answer closes a word, having checked that it was right to open it.
func (m *model) answer(r *run.Run, word *statepb.OpenWord, resultOf func() api.RunHost_Result) {
	var outcomes []*statepb.HostOutcome
	for index := range hostset.All(word.Hosts) {
		host := r.Spec.Hosts[index]
		if holder := run.LockOn(m.world.Locks, host).GetValue(); holder != r.Spec.Id {
			m.t.Fatalf("%s works on %s, which %q holds", r.Spec.Id, host, holder)
		}
		if !r.IsCleanup(word.Step) {
			if m.done[doneKey(r, word.Step, host)] {
				m.t.Fatalf("%s redoes %s on %s", r.Spec.Id, r.Step(word.Step).Id, host)
			}
			m.checkNeeds(r, word.Step)
		}
		if result := resultOf(); result == api.RunHost_succeeded {
			m.done[doneKey(r, word.Step, host)] = true
		} else {
			outcomes = append(outcomes, &statepb.HostOutcome{Hosts: hostset.Range(index, index+1), Result: result})
		}
	}
	m.barrier(r.Spec.Id, word.Number, outcomes...)
}

// checkNeeds is lockstep: every host that still stands in the wave has done all that a step needs.
func (m *model) checkNeeds(r *run.Run, step uint32) {
	for _, need := range r.Step(step).Needs {
		m.checkNeeds(r, need)
		for _, host := range r.Names(hostset.Minus(r.Status.InWave, r.Status.Failed)) {
			if m.lacks(r, need, host) {
				m.t.Fatalf("%s runs %s before %s has done %s", r.Spec.Id, r.Step(step).Id, host, r.Step(need).Id)
			}
		}
	}
}

func (m *model) lacks(r *run.Run, index uint32, host string) bool {
	step := r.Step(index)
	return step.GetJoin() == nil && (len(step.On) == 0 || m.hosts.Label(host, "rack") == "a") && !m.done[doneKey(r, index, host)]
}

func (m *model) checkAccounts() {
	for r := range m.All() {
		counts, tally := r.Describe(run.Unobserved).Counts, map[api.RunHost_Result]uint32{}
		for _, host := range r.DescribeHosts(run.Unobserved) {
			tally[host.Result]++
			for index := range r.Spec.Plan.Steps.Steps {
				if host.Result == api.RunHost_succeeded && m.lacks(r, uint32(index), host.Name) {
					m.t.Fatalf("%s calls %s a success without step %d", r.Spec.Id, host.Name, index)
				}
			}
		}
		got := []uint32{counts.NotStarted, counts.Running, counts.Succeeded, counts.Failed, counts.Unreachable, counts.Unknown, counts.Skipped}
		for result, count := range got {
			if tally[api.RunHost_Result(result)] != count || r.Over() && counts.Running > 0 {
				m.t.Fatalf("%s counts %v, but its hosts are %v", r.Spec.Id, counts, tally)
			}
		}
	}
}

func (m *model) pick(t *rapid.T) *run.Run {
	return m.get(fmt.Sprint("r", rapid.IntRange(0, m.started-1).Draw(t, "run")))
}

func (m *model) startRandom(t *rapid.T) {
	first := rapid.IntRange(0, len(m.hosts)-1).Draw(t, "first")
	hosts := m.hosts[first : 1+rapid.IntRange(first, len(m.hosts)-1).Draw(t, "last")]
	m.start(fmt.Sprint("r", m.started), randomWorkflow(t), hosts, &api.RunOptions{Priority: rapid.Uint32Range(0, 1).Draw(t, "priority")})
	m.started++
}

func resume(id string) *statepb.RunCommand {
	return &statepb.RunCommand{Op: &statepb.RunCommand_Resume{Resume: &api.ResumeRunRequest{Id: id, RerunUnknown: true}}}
}

// TestRandomRuns mixes overlapping runs, failures and operators' commands. Then it lets everything
// succeed and resumes each run, which must end every one: so none was deadlocked or lost a host.
func TestRandomRuns(t *testing.T) {
	results := []api.RunHost_Result{api.RunHost_failed, api.RunHost_unknown, api.RunHost_unreachable}
	results = append(slices.Repeat([]api.RunHost_Result{api.RunHost_succeeded}, 15), results...)
	rapid.Check(t, func(t *rapid.T) {
		m := &model{engine: newEngine(t, 6), done: map[string]bool{}}
		m.startRandom(t)
		answer := func(t *rapid.T) {
			for r := range m.Clone().Active() {
				if words := r.Status.Words; len(words) > 0 {
					if word := words[rapid.IntRange(0, len(words)-1).Draw(t, "word")]; word.Number != 0 {
						m.answer(r, word, func() api.RunHost_Result { return rapid.SampledFrom(results).Draw(t, "result") })
					}
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"": func(*rapid.T) { m.checkAccounts() }, "start": m.startRandom, "answer": answer, "answer again": answer,
			"wait": func(*rapid.T) { m.after(time.Second) },
			"control": func(t *rapid.T) {
				id, before := m.pick(t).Spec.Id, m.save()
				err := m.apply(rapid.SampledFrom([]*statepb.RunCommand{
					resume(id),
					{Op: &statepb.RunCommand_Pause{Pause: &api.RunRequest{Id: id}}},
					{Op: &statepb.RunCommand_Cancel{Cancel: &api.CancelRunRequest{Id: id}}},
					{Op: &statepb.RunCommand_Cancel{Cancel: &api.CancelRunRequest{Id: id, Force: true}}},
				}).Draw(t, "command"))
				if err != nil && !bytes.Equal(before, m.save()) {
					t.Fatalf("a refused command changed the state: %v", err)
				}
			},
			"restore": func(*rapid.T) {
				reader := table.NewReader(bytes.NewReader(m.save()))
				m.State = run.New()
				m.Load(reader)
				m.must(reader.Err())
			},
		})

		for i := range m.started {
			id := fmt.Sprint("r", i)
			for round := 0; !m.get(id).Describe(run.Unobserved).SucceededEverywhere(); round++ {
				if round > 2000 {
					t.Fatalf("%s is stuck: %v", id, m.get(id).Describe(run.Unobserved))
				}
				for r := range m.Clone().All() {
					if !r.Over() || r.Spec.Id == id {
						_ = m.apply(resume(r.Spec.Id)) // A run that is stopping refuses.
					}
					if r = m.get(r.Spec.Id); len(r.Status.Words) > 0 && r.Status.Words[0].Number != 0 {
						m.answer(r, r.Status.Words[0], func() api.RunHost_Result { return api.RunHost_succeeded })
					}
				}
				m.after(time.Second)
			}
		}
		m.checkAccounts()
		for _, host := range m.hosts {
			if claim := run.LockOn(m.world.Locks, host.Name); claim != nil {
				t.Fatalf("%s is still held by %s", host.Name, claim.Value)
			}
		}
	})
}

func TestWavesRoundUpAndBudgetsRoundDown(t *testing.T) {
	for _, c := range []struct {
		hosts   int
		rollout string
		waves   []int
		budget  uint32
	}{
		{5, "", []int{5}, 0},
		{9, "waves: [1, 25%, 100%], max_failures: 25%", []int{1, 2, 6}, 2},
		{3, "waves: [1, 25%, 100%], max_failures: 33%", []int{1, 2}, 0},
		{4, "waves: [2, 10], max_failures: 100%", []int{2, 2}, 4},
		{10, "waves: [10%], max_failures: 99", []int{1, 9}, 10},
		{7, "waves: [1], max_unavailable: {rack: 1}", []int{1, 2, 2, 2}, 0},
		{10, "max_unavailable: {rack: 50%}", []int{4, 4, 2}, 0},
	} {
		e := newEngine(t, c.hosts)
		e.start("r", fmt.Sprintf("{name: w, rollout: {%s}, steps: [{id: s, run: [x]}]}", c.rollout), e.hosts, nil)
		var waves, foreseen []int
		for r := e.get("r"); !r.Over(); r = e.get("r") {
			waves = append(waves, hostset.Len(r.Status.InWave))
			e.barrier("r", r.Status.LastWord)
		}
		preview := run.Preview(e.world, nil, e.get("r").Spec)
		for _, wave := range preview.Waves {
			foreseen = append(foreseen, len(wave.Hosts))
		}
		if !slices.Equal(waves, c.waves) || !slices.Equal(foreseen, c.waves) || preview.MaxFailures != c.budget {
			t.Errorf("%q on %d hosts: waves %v, foreseen %v, budget %d; want %v and %d", c.rollout, c.hosts, waves, foreseen, preview.MaxFailures, c.waves, c.budget)
		}
	}
}

func loop(steps int, parallel bool) string {
	items := make([]string, steps)
	for i := range items {
		items[i] = fmt.Sprint("i", i)
	}
	return fmt.Sprintf("{name: w, steps: [{id: s, for_each: {items: [%s], parallel: %t}, run: [x]}]}", strings.Join(items, ", "), parallel)
}

func TestALargeRunStaysSmall(t *testing.T) {
	const size = 2000
	e := newEngine(t, size)
	e.start("r", loop(size, true), e.hosts, nil)
	before := len(e.save())
	if widest := e.finish("r"); widest != limits.OpenWords {
		t.Errorf("%d words were open at once", widest)
	}
	if grown := len(e.save()) - before; grown > 16*size {
		t.Errorf("%d results took %d bytes", size*size, grown)
	}
}

func TestFinishedRunsAreKeptByCountAndAge(t *testing.T) {
	e := newEngine(t, 1)
	e.start("active", "{name: w, steps: [{id: s, run: [x]}]}", e.hosts, &api.RunOptions{ReadOnly: true})
	for i := range limits.FinishedRuns + 1 {
		e.start(fmt.Sprint(i), "{name: w, steps: [{id: s, run: [x]}]}", e.hosts, nil)
		e.finish(fmt.Sprint(i))
	}
	e.after(limits.FinishedRunAge - time.Second)
	if _, err := e.Get("0"); err == nil || len(slices.Collect(e.All())) != limits.FinishedRuns+1 {
		t.Errorf("by count, the oldest alone should go: %d are left", len(slices.Collect(e.All())))
	}
	if _, pending := e.NextDeadline(); pending {
		t.Error("finished runs keep a timer going")
	}
	e.after(time.Second)
	if left := slices.Collect(e.All()); len(left) != 1 || left[0].Spec.Id != "active" {
		t.Errorf("by age, all but the active run should go: %d are left", len(left))
	}
}

// BenchmarkBarrier shows that a barrier costs the same, however many hosts and steps its run has.
func BenchmarkBarrier(b *testing.B) {
	for _, size := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			e := newEngine(b, size)
			e.start("r", loop(size, false), e.hosts, &api.RunOptions{ReadOnly: true})
			fresh := e.Clone()
			for b.Loop() {
				if e.get("r").Over() {
					e.State = fresh.Clone()
				}
				e.barrier("r", e.get("r").Status.LastWord)
			}
		})
	}
}
