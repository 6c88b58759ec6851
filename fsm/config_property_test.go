package fsm_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
)

func configWrite(t failer, request *api.WriteConfigRequest, edits ...string) *statepb.Command {
	request.Store = "s"
	return configCommand(t, "ann", &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Write{Write: request}}, edits...)
}

func restore(t failer, state *fsm.State) *fsm.State {
	restored, err := fsm.Load(bytes.NewReader(save(t, state)))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return restored
}

// storeModel plays every kind of client against one store. Each edit writes a name of its own, so
// the trees show whose edits they hold.
type storeModel struct {
	state     *fsm.State
	now       time.Duration
	sessions  []uint64
	tickets   []uint64
	edits     int
	pending   map[uint64][]string // the names in each ticket's edits
	committed map[string]bool     // those whose commit was acknowledged
}

func (m *storeModel) apply(t *rapid.T, commands ...*statepb.Command) fsm.Result {
	replica := restore(t, m.state)
	results, _ := applyAt(t, m.state, m.now, commands...)
	if applyAt(t, replica, m.now, commands...); !bytes.Equal(save(t, replica), save(t, m.state)) {
		t.Fatalf("a replica restored from a snapshot diverged")
	}
	return append(results, fsm.Result{})[0]
}

func (m *storeModel) config(t *rapid.T, command *statepb.ConfigCommand, edits ...string) fsm.Result {
	return m.apply(t, configCommand(t, "ann", command, edits...))
}

// newEdits now and then adds one that conflicts with others of its kind.
func (m *storeModel) newEdits(t *rapid.T) (name string, edits []string) {
	m.edits++
	name = fmt.Sprint("e", m.edits)
	if edits = []string{"create /" + name + " true"}; rapid.Bool().Draw(t, "contended") {
		edits = append(edits, fmt.Sprint("replace /shared ", m.edits))
	}
	return name, edits
}

func (m *storeModel) anyTicket(t *rapid.T) *api.StoreLock {
	ticket, _, _ := m.state.Configs.Lock("ann", "s", rapid.SampledFrom(m.tickets[max(0, len(m.tickets)-4):]).Draw(t, "ticket"))
	return ticket
}

func drawDuration(t *rapid.T, label string) *durationpb.Duration {
	return rapid.SampledFrom([]*durationpb.Duration{nil, nil, durationpb.New(3 * time.Second)}).Draw(t, label)
}

func (m *storeModel) actions() map[string]func(*rapid.T) {
	session := func(t *rapid.T) uint64 { return rapid.SampledFrom(m.sessions).Draw(t, "session") }
	priority := rapid.Uint32Range(0, 2)
	return map[string]func(*rapid.T){
		"open": func(t *rapid.T) {
			open := &statepb.LockCommand{Op: &statepb.LockCommand_Open{Open: &api.OpenSessionRequest{Ttl: durationpb.New(8 * time.Second)}}}
			m.sessions = []uint64{0, m.apply(t, &statepb.Command{Actor: "ann", Op: &statepb.Command_Lock{Lock: open}}).Value.(*api.Session).Id}
		},
		"wait": func(t *rapid.T) {
			m.now += 2 * time.Second
			m.apply(t)
		},
		"write": func(t *rapid.T) {
			name, edits := m.newEdits(t)
			request := &api.WriteConfigRequest{Session: session(t), Priority: priority.Draw(t, "priority"), Wait: drawDuration(t, "wait")}
			request.Options = &api.CommitOptions{ConfirmWithin: drawDuration(t, "confirm")}
			if commit, ok := m.apply(t, configWrite(t, request, edits...)).Value.(*api.ConfigCommit); ok && commit.Waiting != nil {
				m.tickets, m.pending[commit.Waiting.Id] = append(m.tickets, commit.Waiting.Id), []string{name}
			} else if ok {
				m.committed[name] = true
			}
		},
		"lock": func(t *rapid.T) {
			name, edits := m.newEdits(t)
			request := &api.LockStoreRequest{
				Store: "s", Session: session(t), Priority: priority.Draw(t, "priority"),
				Timeout: drawDuration(t, "timeout"), UnlockAfterCommit: rapid.Bool().Draw(t, "unlock"),
			}
			if ticket, ok := m.config(t, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Lock{Lock: request}}, edits...).Value.(*api.StoreLock); ok {
				m.tickets, m.pending[ticket.Id] = append(m.tickets, ticket.Id), []string{name}
			}
		},
		"edit": func(t *rapid.T) {
			name, edits := m.newEdits(t)
			ticket := m.anyTicket(t)
			edit := &statepb.ConfigCommand_Edit{Edit: &api.EditCandidateRequest{Store: "s", Token: ticket.GetToken()}}
			if err := m.config(t, &statepb.ConfigCommand{Op: edit}, edits...).Err; (err == nil) != (ticket.GetState() == api.StoreLock_held) {
				t.Fatalf("an edit under %v gave %v", ticket, err)
			} else if err == nil {
				m.pending[ticket.Id] = append(m.pending[ticket.Id], name)
			}
		},
		"commit": func(t *rapid.T) {
			ticket := m.anyTicket(t)
			commit := &statepb.ConfigCommand_Commit{Commit: &api.CommitCandidateRequest{Store: "s", Token: ticket.GetToken()}}
			if m.config(t, &statepb.ConfigCommand{Op: commit}).Err == nil {
				m.acknowledge(ticket.Id)
			}
		},
		"unlock": func(t *rapid.T) {
			m.config(t, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_Unlock{Unlock: &api.UnlockStoreRequest{Store: "s", Id: m.anyTicket(t).GetId()}}})
		},
		"force": func(t *rapid.T) {
			m.config(t, &statepb.ConfigCommand{Op: &statepb.ConfigCommand_ForceUnlock{ForceUnlock: &api.StoreRequest{Store: "s"}}})
		},
		"": m.check,
	}
}

func (m *storeModel) acknowledge(ticket uint64) {
	for _, name := range m.pending[ticket] {
		m.committed[name] = true
	}
	delete(m.pending, ticket)
}

func (m *storeModel) check(t *rapid.T) {
	configs, holders, waiters := m.state.Configs, []uint64{}, 0
	for _, id := range m.tickets[1:] {
		switch ticket, _, _ := configs.Lock("ann", "s", id); {
		case ticket.Commit != nil:
			m.acknowledge(id)
		case ticket.State == api.StoreLock_held:
			holders = append(holders, id)
		case ticket.State == api.StoreLock_waiting:
			waiters++
		}
	}
	store := configs.Store("s")
	described := configs.Describe(store, m.now)
	if len(holders) > 1 || (len(holders) == 1) != (described.Holder != nil) || waiters != len(described.Waiters) || waiters > 0 && len(holders) == 0 {
		t.Fatalf("tickets %v hold and %d wait, but the lock is %v", holders, waiters, described)
	}
	seen := map[string]bool{}
	for revision := range configs.History("s") {
		for name := range revision.Tree.Members() {
			if seen[name] = true; name != "shared" && !m.committed[name] {
				t.Fatalf("revision %d holds %s, which nobody committed", revision.Number, name)
			}
		}
	}
	for name := range m.committed {
		if !seen[name] {
			t.Fatalf("the commit of %s was acknowledged, but is in no revision", name)
		}
	}
	for name := range configs.Candidate(store).Members() {
		if name != "shared" && store.Running.Tree.Member(name) == nil && (len(holders) == 0 || !slices.Contains(m.pending[holders[0]], name)) {
			t.Fatalf("the candidate holds %s, which is not its holder's", name)
		}
	}
}

func TestOnlyCommittedEditsAreEverCommitted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &storeModel{
			state: fsm.New(), now: time.Second, sessions: []uint64{0}, tickets: []uint64{0},
			pending: map[uint64][]string{}, committed: map[string]bool{},
		}
		t.Repeat(m.actions())
	})
}

func TestHistoryIsBoundedAndStaysSharedInASnapshot(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	members := make([]string, 50_000)
	for i := range members {
		members[i] = fmt.Sprintf(`"host-%d":%d`, i, i)
	}
	state := fsm.New()
	applyAt(t, state, time.Second, configWrite(t, &api.WriteConfigRequest{}, "replace / {"+strings.Join(members, ",")+"}"))
	for i := range limits.ConfigRevisions + 10 {
		applyAt(t, state, time.Second, configWrite(t, &api.WriteConfigRequest{}, fmt.Sprintf("replace /host-%d null", i)))
	}
	before := heap()
	restored := restore(t, state)
	store := restored.Configs.Store("s")
	if used, allowed := heap()-before, store.Running.Tree.Size()+limits.ConfigRevisions*2048; used > allowed {
		t.Errorf("the restored store takes %d bytes, more than one tree and 2 KiB a revision (%d)", used, allowed)
	}
	runtime.KeepAlive(state)
	oldest := store.Running.Number - limits.ConfigRevisions
	if _, err := restored.Configs.Revision(store, oldest); err != nil {
		t.Error(err)
	}
	if _, err := restored.Configs.Resume("s", oldest-1); !api.HasCode(err, api.Error_compacted) {
		t.Errorf("a watch from before the oldest revision got %v", err)
	}
}

func TestHistoryOfLargeValuesIsBoundedInBytes(t *testing.T) {
	const valueBytes = 4 << 20
	state := fsm.New()
	var writes [2]*statepb.Command
	for i := range writes {
		writes[i] = configWrite(t, &api.WriteConfigRequest{}, fmt.Sprintf(`replace /v "%d%s"`, i, strings.Repeat("x", valueBytes)))
	}
	for i := range limits.ConfigHistoryBytes/valueBytes + 4 {
		applyAt(t, state, time.Second, writes[i%2])
	}
	if kept := len(slices.Collect(state.Configs.History("s"))); kept != limits.ConfigHistoryBytes/valueBytes {
		t.Errorf("%d revisions of %d bytes are kept", kept, valueBytes)
	}
}
