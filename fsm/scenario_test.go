package fsm_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/apijson"
	"github.com/muster-fleet/muster/internal/txn"
)

var update = flag.Bool("update", false, "rewrite the expected output of the scenarios")

// scenario runs the lines of one file in testdata. Each is a comment, a directive, or
// "ACTOR: COMMAND" with the command in protobuf text; its expected output follows, indented.
// A second replica, restored from a snapshot before every entry, must keep the same state.
type scenario struct {
	t     *testing.T
	state *fsm.State
	now   time.Duration
	out   strings.Builder
}

// directives are the lines that are not commands, by their first word.
var directives = map[string]func(s *scenario, argument string){
	"after": func(s *scenario, argument string) {
		elapsed, err := time.ParseDuration(argument)
		if err != nil {
			s.t.Fatal(err)
		}
		s.now += elapsed
		s.apply()
	},
	"timer": func(s *scenario, _ string) {
		if deadline, ok := s.state.NextDeadline(); ok {
			s.print("in %v", deadline-s.now)
		} else {
			s.print("none")
		}
	},
	"locks": func(s *scenario, prefix string) {
		for _, lock := range s.state.Locks.DescribeLocks(prefix, s.now) {
			for _, claim := range append(lock.Holders, lock.Waiters...) {
				s.print("%s: %s %s token=%d left=%v", lock.Name, claim.Owner, claim.State, claim.Token, claim.TimeLeft.AsDuration())
			}
		}
	},
}

func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			s := &scenario{t: t, state: fsm.New(), now: time.Second}
			for line := range strings.Lines(string(want)) {
				if !strings.HasPrefix(line, "  ") {
					s.out.WriteString(line)
					s.run(strings.TrimSpace(line))
				}
			}
			if got := s.out.String(); *update {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if got != string(want) {
				t.Errorf("the transcript changed; see how with `go test ./fsm -update; git diff`. It is now:\n%s", got)
			}
		})
	}
}

func (s *scenario) run(line string) {
	if line == "" || line[0] == '#' {
		return
	}
	first, rest, _ := strings.Cut(line, " ")
	if directive, ok := directives[first]; ok {
		directive(s, rest)
		return
	}
	command := &statepb.Command{}
	if err := prototext.Unmarshal([]byte(rest), command); err != nil {
		s.t.Fatalf("%s: %v", line, err)
	}
	command.Actor = strings.TrimSuffix(first, ":")
	s.apply(command)
}

// apply runs one entry, and prints its results and events.
func (s *scenario) apply(commands ...*statepb.Command) {
	restored, err := fsm.Load(bytes.NewReader(save(s.t, s.state)))
	if err != nil {
		s.t.Fatal(err)
	}
	results, events := applyAt(s.t, s.state, s.now, commands...)
	applyAt(s.t, restored, s.now, commands...)
	if !bytes.Equal(save(s.t, s.state), save(s.t, restored)) {
		s.t.Fatalf("a replica restored from a snapshot diverged after:\n%s", s.out.String())
	}
	for _, result := range results {
		if message, ok := result.Value.(proto.Message); ok {
			s.print("ok %s", s.brief(message))
		} else if result.Err != nil {
			s.print("%s: %s", result.Err.Code, result.Err.Message)
		} else {
			s.print("ok")
		}
	}
	for _, event := range events {
		line := fmt.Sprintf("* %s %s %s", event.Topic, event.Key, event.Kind)
		if event.Claim != 0 {
			line += fmt.Sprintf(" session=%d token=%d", event.Session, event.Token)
		}
		if event.Detail != "" {
			line += ": " + event.Detail
		}
		s.print("%s", line)
	}
}

var emptyField = regexp.MustCompile(`,"\w+":(""|0\b|false|\[\]|\{\})`)

// brief is a message as JSON, less most of its empty fields.
func (s *scenario) brief(message proto.Message) string {
	data, err := apijson.Marshal(message)
	if err != nil {
		s.t.Fatal(err)
	}
	return emptyField.ReplaceAllString(string(data), "")
}

func (s *scenario) print(format string, args ...any) {
	fmt.Fprintf(&s.out, "  "+format+"\n", args...)
}

// failer is what the helpers need of a test, scripted or generated.
type failer interface {
	Fatalf(format string, args ...any)
}

// applyAt gives the state its own copy of the commands, as decoding the log would.
func applyAt(t failer, state *fsm.State, now time.Duration, commands ...*statepb.Command) ([]fsm.Result, []txn.Event) {
	var copies []*statepb.Command
	for _, command := range commands {
		copies = append(copies, command.CloneVT())
	}
	tx := &txn.Tx{Now: now, Wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(now)}
	results, err := state.Apply(tx, copies)
	if err != nil {
		t.Fatalf("apply: %v", err)
	}
	return results, tx.Events
}

func save(t failer, state *fsm.State) []byte {
	var snapshot bytes.Buffer
	if err := state.Save(&snapshot); err != nil {
		t.Fatalf("save: %v", err)
	}
	return snapshot.Bytes()
}
