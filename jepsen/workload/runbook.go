package workload

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/jepsen/check"
	"github.com/muster-fleet/muster/jepsen/testbed"
)

const (
	treeDepth    = 2
	payloadBytes = 600 << 10 // several chunks
	payloadName  = "payload"
)

// runbook is a random workflow, with the order that its author means. That is worked out here, and
// not taken from the compiler.
type runbook struct {
	check.Plan
	w       *Worker
	tag     string
	source  workflowFile
	payload []byte
}

type workflowFile struct {
	Name    string `json:"name"`
	Rollout struct {
		Waves       []int `json:"waves"`
		MaxFailures int   `json:"max_failures"`
	} `json:"rollout"`
	Steps   []step `json:"steps"`
	Finally []step `json:"finally"`
}

type step struct {
	ID       string            `json:"id"`
	Needs    []string          `json:"needs,omitempty"`
	Shell    string            `json:"shell,omitempty"`
	Push     map[string]string `json:"push,omitempty"`
	Sequence []step            `json:"sequence,omitempty"`
	Parallel []step            `json:"parallel,omitempty"`
	Once     bool              `json:"once,omitempty"`
	Retry    map[string]int    `json:"retry,omitempty"`
}

func newRunbook(w *Worker) *runbook {
	b := &runbook{w: w, tag: w.NewID(), Plan: check.Plan{Needs: map[string][]string{}, Tolerant: w.OneIn(4)}}
	var hosts []string
	for _, i := range w.Random.Perm(len(testbed.HostNames))[:2+w.Random.IntN(len(testbed.HostNames)-1)] {
		hosts = append(hosts, testbed.HostNames[i])
	}
	slices.Sort(hosts)
	rollout := &b.source.Rollout
	if b.Tolerant {
		rollout.MaxFailures = len(hosts)
	}
	for done := 0; done < len(hosts); {
		end := len(hosts)
		if !b.Tolerant && w.OneIn(2) {
			end = done + 1 + w.Random.IntN(len(hosts)-done)
		}
		b.Waves, rollout.Waves, done = append(b.Waves, hosts[done:end]), append(rollout.Waves, end), end
	}
	b.source.Name = b.tag
	b.source.Steps, _ = b.list(sequence, treeDepth, nil)
	b.source.Finally = []step{{ID: check.Finally, Shell: b.traced(check.Finally, "true")}}
	return b
}

// shape is how the steps of a list are ordered.
type shape int

const (
	sequence shape = iota
	parallel
	graph
	shapes
)

// list returns two or three steps that come after the given leaves, and the leaves among them.
func (b *runbook) list(order shape, depth int, after []string) (steps []step, leaves []string) {
	var leavesOf [][]string
	for i := range 2 + b.w.Random.IntN(2) {
		before, needs := slices.Clone(after), []string(nil)
		for j := range i {
			// Without any `needs`, a list would be a sequence.
			if order == graph && (i == 1 || b.w.OneIn(2)) {
				needs = append(needs, steps[j].ID)
			} else if order != sequence {
				continue
			}
			before = append(before, leavesOf[j]...)
		}
		next, own := b.node(depth-1, before)
		next.Needs = needs
		steps, leavesOf, leaves = append(steps, next), append(leavesOf, own), append(leaves, own...)
	}
	return steps, leaves
}

func (b *runbook) node(depth int, after []string) (s step, leaves []string) {
	if depth == 0 || b.w.OneIn(2) {
		return b.leaf(after)
	}
	order := shape(b.w.Random.IntN(int(shapes)))
	if order == parallel {
		s.Parallel, leaves = b.list(order, depth, after)
	} else {
		s.Sequence, leaves = b.list(order, depth, after)
	}
	s.ID = "from-" + leaves[0]
	return s, leaves
}

func (b *runbook) leaf(after []string) (step, []string) {
	id, hosts := fmt.Sprintf("s%d", len(b.Needs)+1), b.Hosts()
	b.Needs[id] = after
	s := step{ID: id}
	// One host is slower, or fails at first, so that the others have a barrier to wait at.
	onOne := fmt.Sprintf(`[ "$MUSTER_HOST" != %s ] || `, hosts[b.w.Random.IntN(len(hosts))])
	failFirst := fmt.Sprintf("%s[ -e %s.%s ] || { : > %[2]s.%[3]s; false; }", onOne, b.tag, id)
	switch kind := b.w.Random.IntN(16); {
	case kind < 3 && b.payload == nil:
		return b.push(id), []string{id}
	case kind == 3:
		s.Shell, s.Retry = b.traced(id, failFirst), map[string]int{"attempts": 2}
	case kind == 4:
		s.Shell = b.traced(id, failFirst)
	case kind == 5:
		s.Shell, s.Once, b.Once = b.traced(id, "true"), true, append(b.Once, id)
	case kind == 6:
		s.Shell = b.traced(id, fmt.Sprintf("sleep %.3f", b.w.Up(time.Second).Seconds())) // long enough for a fault to find it
	default:
		s.Shell = b.traced(id, fmt.Sprintf("%ssleep %.3f", onOne, b.w.Up(150*time.Millisecond).Seconds()))
	}
	return s, []string{id}
}

// push is followed by a step that checks what has arrived.
func (b *runbook) push(id string) step {
	b.payload = make([]byte, 1+b.w.Random.IntN(payloadBytes))
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(b.tag))).Read(b.payload) // It cannot fail.
	b.Pushed = id
	verify := fmt.Sprintf(`[ "$(sha256sum < %s)" = "%s  -" ] && rm %[1]s`, b.tag, b.file().Sha256)
	return step{ID: "deliver", Sequence: []step{
		{ID: "push", Push: map[string]string{"src": payloadName, "dest": b.tag}},
		{ID: id, Shell: b.traced(id, verify)},
	}}
}

// traced puts a command between two lines of the trace. Steps run two folders below it.
func (b *runbook) traced(id, command string) string {
	return fmt.Sprintf(`note() { echo "%s $MUSTER_HOST %s $1" >> ../../%s; }; note %s; if %s; then note %s; else note %s; exit 1; fi`,
		b.tag, id, traceFile, check.Began, command, check.Succeeded, check.Failed)
}

func (b *runbook) file() *api.PlanFile {
	return &api.PlanFile{Name: payloadName, Sha256: fmt.Sprintf("%x", sha256.Sum256(b.payload)), Size: uint64(len(b.payload))}
}

func (b *runbook) invocation() *api.Invocation {
	source, _ := json.Marshal(b.source) // Its types always encode.
	invocation := &api.Invocation{Source: string(source), SourceName: b.tag}
	if file := b.file(); b.payload != nil {
		invocation.Files = []*api.WorkflowFile{{Name: file.Name, Sha256: file.Sha256, Size: file.Size}}
	}
	return invocation
}
