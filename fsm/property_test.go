package fsm_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/fsm/lock"
	"github.com/muster-fleet/muster/fsm/run"
	"github.com/muster-fleet/muster/internal/hostset"
	"github.com/muster-fleet/muster/internal/txn"
)

var seeds = flag.Uint64("seeds", 16, "how many random logs TestRandomLogs applies")

const entriesPerLog = 500

// simulation applies one random log to two replicas. The original never sees a snapshot. The other
// is replaced at random points by one restored from its own snapshot, and by its own clone.
type simulation struct {
	*testing.T
	random            *rand.Rand
	original, replica *fsm.State
	now               time.Duration
	// A reader holds view, whose snapshot was viewed.
	view   *fsm.State
	viewed []byte
	// accepted has the kinds of command that have succeeded, in any simulation.
	accepted map[protoreflect.FullName]bool

	recent    []*statepb.Command
	sessions  []uint64
	runs      int
	sequence  uint64
	results   map[uint64]string // the first result, by sequence
	lastToken uint64
	revisions map[string]uint64 // by store
}

func TestRandomLogs(t *testing.T) {
	accepted := map[protoreflect.FullName]bool{}
	var ran uint64
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			ran++
			s := &simulation{
				T: t, random: rand.New(rand.NewPCG(seed, 0)), original: fsm.New(), replica: fsm.New(), now: time.Second,
				accepted: accepted, results: map[uint64]string{}, revisions: map[string]uint64{},
			}
			for _, line := range prologue {
				s.apply(s.parse(line))
			}
			for range entriesPerLog {
				s.step()
			}
			s.compare()
		})
	}
	for _, kind := range commandKinds((&statepb.Command{}).ProtoReflect().Descriptor()) {
		if ran == *seeds && !t.Failed() && !accepted[kind] {
			t.Errorf("no %s was ever accepted; add one to randomCommands", kind)
		}
	}
}

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *simulation) compare() {
	if !bytes.Equal(save(s, s.original), save(s, s.replica)) {
		s.Fatalf("the replicas differ after %d commands", s.original.Commands())
	}
}

func (s *simulation) step() {
	switch s.random.IntN(20) {
	case 0, 1:
		s.compare()
		s.replica = restore(s, s.replica)
	case 2:
		if s.view != nil && !bytes.Equal(save(s, s.view), s.viewed) {
			s.Fatal("later entries changed a state that had been cloned")
		}
		s.view, s.replica = s.replica, s.replica.Clone()
		s.viewed = save(s, s.view)
	}
	if deadline, pending := s.original.NextDeadline(); pending && s.oneIn(30) {
		s.now = deadline
	} else if s.oneIn(entriesPerLog) {
		s.now += 11 * time.Minute
	} else {
		s.now += time.Duration(s.random.Int64N(int64(200 * time.Millisecond)))
	}
	var commands []*statepb.Command
	for range s.random.IntN(4) {
		if command := s.command(); command != nil {
			commands = append(commands, command)
		}
	}
	s.apply(commands...)
}

// command returns a new command, a retry of a recent one, or nil.
func (s *simulation) command() *statepb.Command {
	if len(s.recent) > 0 && s.oneIn(10) {
		return pick(s, s.recent[max(0, len(s.recent)-20):])
	}
	command := pick(s, generators)(s)
	if command == nil || command.Actor == "" {
		return command
	}
	s.sequence++
	command.Origin = &statepb.Origin{Client: 1, Sequence: s.sequence, Acknowledged: s.sequence - min(s.sequence, 10)}
	if s.oneIn(3) {
		command.Origin = &statepb.Origin{Key: fmt.Sprint(s.sequence), Sequence: s.sequence}
	}
	s.recent = append(s.recent, command)
	return command
}

func (s *simulation) apply(commands ...*statepb.Command) {
	revision := s.original.Revision()
	results, events := applyAt(s, s.original, s.now, commands...)
	theirResults, theirEvents := applyAt(s, s.replica, s.now, commands...)
	if !reflect.DeepEqual(events, theirEvents) {
		s.Fatalf("the replicas diverged at %v, with the events\n%v\n%v", commands, events, theirEvents)
	}
	for i, command := range commands {
		if ours, theirs := s.encode(results[i]), s.encode(theirResults[i]); ours != theirs {
			s.Fatalf("%v gave %q on one replica, and %q on the other", command, ours, theirs)
		}
		s.checkResult(command, results[i])
	}
	s.checkEvents(revision, events)
	s.checkTimers()
	s.checkLocks()
	s.checkHosts()
	s.checkStores()
	s.checkRuns()
}

func (s *simulation) encode(result fsm.Result) string {
	if result.Err != nil || result.Value == nil {
		return result.Err.GetMessage()
	}
	data, err := result.Value.MarshalVT()
	if err != nil {
		s.Fatal(err)
	}
	return string(data)
}

// checkResult wants a retry to get the first result, for as long as that is kept.
func (s *simulation) checkResult(command *statepb.Command, result fsm.Result) {
	if result.Err == nil {
		s.accepted[kindOf(command)] = true
	}
	if session, ok := result.Value.(*api.Session); ok && command.GetLock().GetOpen() != nil {
		s.sessions = append(s.sessions, session.Id)
	}
	first, retried := s.results[command.Origin.GetSequence()]
	_, kept := s.original.Replay(command.Actor, command.Origin)
	switch code := result.Err.GetCode(); {
	case !kept || code == api.Error_cancelled || code == api.Error_client_expired:
	case !retried:
		s.results[command.Origin.Sequence] = s.encode(result)
	case first != s.encode(result):
		s.Fatalf("the retry of %v gave %q, not %q", command, s.encode(result), first)
	}
}

func (s *simulation) checkEvents(revision uint64, events []txn.Event) {
	for _, event := range events {
		if revision++; event.Revision != revision {
			s.Fatalf("%v should have revision %d", event, revision)
		}
		if event.Topic == api.Event_lock && event.Kind == "granted" {
			if event.Token <= s.lastToken {
				s.Fatalf("%v follows token %d", event, s.lastToken)
			}
			s.lastToken = event.Token
		}
	}
}

// checkTimers finds a timer that would make the leader tick without end, or that a snapshot lost.
func (s *simulation) checkTimers() {
	ours, pending := s.original.NextDeadline()
	if theirs, _ := s.replica.NextDeadline(); pending && (ours <= s.now || ours != theirs) {
		s.Fatalf("at %v the next deadlines are %v and %v", s.now, ours, theirs)
	}
}

func (s *simulation) checkLocks() {
	var ids []lock.ID
	for space, names := range map[statepb.Claim_Space][]string{statepb.Claim_named: lockNames, statepb.Claim_store: storeNames, statepb.Claim_host: hostNames} {
		for _, name := range names {
			ids = append(ids, lock.ID{Space: space, Name: name})
		}
	}
	for _, id := range ids {
		holders := uint32(0)
		for claim := range s.original.Locks.Queue(id) {
			session, open := s.original.Locks.Session(claim.Session)
			if claim.State != api.Claim_waiting {
				holders++
			}
			switch {
			case !open || session.Ttl != 0 && time.Duration(session.Deadline) <= s.now:
				s.Fatalf("%v has outlived its session", claim)
			case holders > claim.Limit:
				s.Fatalf("%v is one holder too many", claim)
			case claim.State == api.Claim_waiting && holders < claim.Limit:
				s.Fatalf("%v waits for a lock that has room", claim)
			}
		}
	}
}

func (s *simulation) checkHosts() {
	for record := range s.original.Hosts.All() {
		status := record.Status
		for _, t := range slices.Backward(s.original.Hosts.History(record.Name)) {
			if to, legal := host.Next(t.From, t.Event); !legal || to != t.To || to != status {
				s.Fatalf("%s came to be %s by %v", record.Name, status, t)
			}
			status = t.From
		}
	}
}

func (s *simulation) checkStores() {
	for _, name := range storeNames {
		store := s.original.Configs.Store(name)
		if store.Exists() && store.Running.Number < s.revisions[name] {
			s.Fatalf("store %s went back from revision %d to %d", name, s.revisions[name], store.Running.Number)
		}
		s.revisions[name] = max(s.revisions[name], store.Running.Number)
		if s.original.Locks.Holder(lock.ID{Space: statepb.Claim_store, Name: name}) == nil && s.original.Configs.Candidate(store) != store.Running.Tree {
			s.Fatalf("store %s has edits that belong to nobody", name)
		}
	}
}

// checkRuns wants exactly the hosts of each changing run's wave to be locked, by that run.
func (s *simulation) checkRuns() {
	inWave := map[string]string{}
	for r := range s.original.Runs.All() {
		for _, word := range r.Status.Words {
			if len(hostset.Minus(word.Hosts, r.Status.InWave)) > 0 {
				s.Fatalf("run %s has a word for hosts outside its wave: %v", r.Spec.Id, r.Status)
			}
		}
		for _, name := range r.Names(r.Status.InWave) {
			if !r.Spec.Options.GetReadOnly() {
				inWave[name] += r.Spec.Id
			}
		}
		if view := r.Describe(run.Unobserved); view.State == api.Run_succeeded && view.Counts.Succeeded+view.Counts.Skipped != view.Counts.Total {
			s.Fatalf("a run is called a success: %v", view)
		}
	}
	for _, name := range hostNames {
		if holder := run.LockOn(s.original.Locks, name).GetValue(); holder != inWave[name] {
			s.Fatalf("host %s is locked by %q, and in the wave of %q", name, holder, inWave[name])
		}
	}
}

// kindOf names the innermost `op` that a command has set.
func kindOf(command proto.Message) (kind protoreflect.FullName) {
	for message := command.ProtoReflect(); ; {
		op := opOf(message.Descriptor())
		if op == nil || message.WhichOneof(op) == nil {
			return kind
		}
		field := message.WhichOneof(op)
		if kind = field.FullName(); field.Message() == nil {
			return kind
		}
		message = message.Get(field).Message()
	}
}

func commandKinds(command protoreflect.MessageDescriptor) (kinds []protoreflect.FullName) {
	for fields, i := opOf(command).Fields(), 0; i < fields.Len(); i++ {
		if field := fields.Get(i); opOf(field.Message()) != nil {
			kinds = append(kinds, commandKinds(field.Message())...)
		} else {
			kinds = append(kinds, field.FullName())
		}
	}
	return kinds
}

func opOf(message protoreflect.MessageDescriptor) protoreflect.OneofDescriptor {
	if message == nil || !strings.HasSuffix(string(message.Name()), "Command") {
		return nil
	}
	return message.Oneofs().ByName("op")
}
