// Package template holds stored workflows, each in numbered versions.
package template

import (
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/table"
	"github.com/muster-fleet/muster/internal/txn"
)

// State holds the stored workflows. The records that it returns must not be changed.
type State struct {
	// versions holds those of each name, oldest first.
	versions table.Table[string, []*statepb.Template]
	bytes    int
}

// New returns a state with no workflow.
func New() *State { return &State{versions: table.New[string, []*statepb.Template]()} }

// Clone returns an independent state in constant time.
func (s *State) Clone() *State { return &State{versions: s.versions.Clone(), bytes: s.bytes} }

// Save writes the state to a snapshot.
func (s *State) Save(w *table.Writer) { table.WriteList(w, s.all()) }

// Load fills a new state from what Save wrote.
func (s *State) Load(r *table.Reader) {
	for t := range table.ReadList[statepb.Template](r) {
		older, _ := s.versions.Get(t.GetWorkflow().GetName())
		s.versions.Set(t.GetWorkflow().GetName(), append(older, t))
		s.bytes += t.SizeVT()
	}
}

func (s *State) all() iter.Seq[*statepb.Template] {
	return func(yield func(*statepb.Template) bool) {
		for versions := range s.versions.Values() {
			for _, t := range versions {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// Get returns one version of a workflow; version 0 is the newest.
func (s *State) Get(name string, version uint64) (*api.Workflow, error) {
	versions, ok := s.versions.Get(name)
	if !ok {
		return nil, api.Errorf(api.Error_not_found, "no workflow %.80q is stored; `muster workflow list` shows those that are, and a file's path needs a / or .yaml", name)
	}
	oldest, newest := versions[0].Workflow.Version, newest(versions).Workflow.Version
	if version == 0 {
		version = newest
	}
	if version < oldest || version > newest {
		return nil, api.Errorf(api.Error_not_found, "workflow %s has no version %d; versions %d to %d are kept", name, version, oldest, newest)
	}
	return versions[version-oldest].Workflow, nil
}

// Versions returns the numbers of those kept, oldest first.
func (s *State) Versions(name string) (numbers []uint64) {
	versions, _ := s.versions.Get(name)
	for _, t := range versions {
		numbers = append(numbers, t.Workflow.Version)
	}
	return numbers
}

// Newest returns the newest version of each workflow, by name.
func (s *State) Newest() (workflows []*api.Workflow) {
	for versions := range s.versions.Values() {
		workflows = append(workflows, newest(versions).Workflow)
	}
	return workflows
}

// Files returns those of every version, which the file store must keep.
func (s *State) Files() (files []*api.PlanFile) {
	for t := range s.all() {
		for _, f := range t.Workflow.Files {
			files = append(files, &api.PlanFile{Name: f.Name, Sha256: f.Sha256, Size: f.Size})
		}
	}
	return files
}

// Apply runs one command. Its value is the *api.Workflow stored or deleted, without source and files.
func (s *State) Apply(tx *txn.Tx, command *statepb.TemplateCommand) (txn.Value, error) {
	switch op := command.Op.(type) {
	case *statepb.TemplateCommand_Put:
		return s.put(tx, op.Put)
	case *statepb.TemplateCommand_Delete:
		return s.delete(tx, op.Delete)
	default:
		return nil, txn.ErrUnknownCommand
	}
}

func (s *State) put(tx *txn.Tx, t *statepb.Template) (txn.Value, error) {
	w := t.Workflow
	versions, exists := s.versions.Get(w.Name)
	w.Version = 1
	if exists {
		last := newest(versions).Workflow
		if last.Source == w.Source && slices.EqualFunc(last.Files, w.Files, sameFile) {
			return Brief(last), nil
		}
		w.Version = last.Version + 1
	} else if s.versions.Len() >= limits.Templates {
		return nil, api.Errorf(api.Error_too_large, "%d workflows are stored, which is the limit; free one with `muster workflow delete`", limits.Templates)
	}
	w.Actor, w.Stored = tx.Actor, timestamppb.New(tx.Wall)
	dropped := max(len(versions)+1-limits.TemplateVersions, 0)
	bytes := s.bytes + t.SizeVT() - size(versions[:dropped])
	if bytes > limits.TemplateTotalBytes {
		return nil, api.Errorf(api.Error_too_large, "stored workflows would pass %d MiB; free some with `muster workflow delete`", limits.TemplateTotalBytes>>20)
	}
	s.bytes = bytes
	s.versions.Set(w.Name, append(slices.Clone(versions[dropped:]), t))
	tx.Emit(txn.Event{Topic: api.Event_workflow, Key: w.Name, Kind: "stored", Detail: fmt.Sprint("version ", w.Version)})
	return Brief(w), nil
}

func (s *State) delete(tx *txn.Tx, name string) (txn.Value, error) {
	w, err := s.Get(name, 0)
	if err != nil {
		return nil, err
	}
	for user, versions := range s.versions.All() {
		if user != name && slices.Contains(newest(versions).Uses, name) {
			return nil, api.Errorf(api.Error_conflict, "workflow %s uses %s; change or delete it first", user, name)
		}
	}
	versions, _ := s.versions.Get(name)
	s.bytes -= size(versions)
	s.versions.Delete(name)
	tx.Emit(txn.Event{Topic: api.Event_workflow, Key: name, Kind: "deleted"})
	return Brief(w), nil
}

// Brief returns w without its source and files.
func Brief(w *api.Workflow) *api.Workflow {
	return &api.Workflow{Name: w.Name, Version: w.Version, Description: w.Description, Params: w.Params, Actor: w.Actor, Stored: w.Stored}
}

func newest(versions []*statepb.Template) *statepb.Template { return versions[len(versions)-1] }

func sameFile(a, b *api.WorkflowFile) bool { return a.Name == b.Name && a.Sha256 == b.Sha256 }

func size(versions []*statepb.Template) (bytes int) {
	for _, t := range versions {
		bytes += t.SizeVT()
	}
	return bytes
}
