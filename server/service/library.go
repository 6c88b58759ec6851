package service

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/workflow"
)

// compile turns the workflow of a start request into a plan, and changes nothing.
func (s Workflows) compile(ctx context.Context, state *fsm.State, call *api.Invocation) (*workflow.Compiled, error) {
	return s.library(ctx, state).compile(call, false)
}

// secureFiles puts the files of the plan that compile made from call on a majority of servers.
func (s Workflows) secureFiles(ctx context.Context, call *api.Invocation, plan *api.Plan) error {
	return s.secure(ctx, call.Files, plan.Files)
}

// secure first stores those of the needed files whose content came in the request.
func (s Workflows) secure(ctx context.Context, given []*api.WorkflowFile, needed []*api.PlanFile) error {
	for _, file := range needed {
		if i := slices.IndexFunc(given, func(f *api.WorkflowFile) bool { return f.Content != nil && f.Sha256 == file.Sha256 }); i >= 0 {
			if err := s.Files.Store.Put(file, bytes.NewReader(given[i].Content)); err != nil {
				return err
			}
		}
	}
	return s.Files.Secure(ctx, needed)
}

// library is one state of the cluster, as the compiler reads it.
type library struct {
	state *fsm.State
	open  func(*api.PlanFile) (io.ReadCloser, error)
	// sources holds the stored workflows asked for, by NAME@VERSION; version 0 is the newest.
	sources map[string]workflow.Source
	used    []string
}

func (s Workflows) library(ctx context.Context, state *fsm.State) *library {
	open := func(file *api.PlanFile) (io.ReadCloser, error) { return s.Files.Open(ctx, file) }
	return &library{state: state, open: open, sources: map[string]workflow.Source{}}
}

func reference(name string, version uint64) string { return fmt.Sprint(name, "@", version) }

// Template implements workflow.Cluster.
func (l *library) Template(name string, version uint64) (workflow.Source, error) {
	if source, ok := l.sources[reference(name, version)]; ok {
		return source, nil
	}
	stored, err := l.state.Templates.Get(name, version)
	if err != nil {
		return workflow.Source{}, err
	}
	source, err := l.source(reference(name, stored.Version), stored.Source, stored.CloneVT().Files)
	source.Template, source.Version = name, stored.Version
	l.sources[reference(name, version)], l.used = source, append(l.used, name)
	return source, err
}

// Config implements workflow.Cluster.
func (l *library) Config(store, path string) ([]byte, error) {
	value, err := l.state.Configs.Lookup(store, path)
	if err != nil {
		return nil, err
	}
	return value.JSON(), nil
}

func (l *library) source(name, text string, files []*api.WorkflowFile) (workflow.Source, error) {
	if len(files) > limits.PlanFiles {
		return workflow.Source{}, api.Errorf(api.Error_too_large, "a workflow may have at most %d files; pack them into an archive", limits.PlanFiles)
	}
	bundle, err := workflow.NewBundle(files, l.open)
	return workflow.Source{Name: cmp.Or(name, "workflow"), Text: text, Files: bundle}, invalidWorkflow(err)
}

func (l *library) compile(call *api.Invocation, draft bool) (*workflow.Compiled, error) {
	options, err := workflow.OptionsOf(call)
	if err != nil {
		return nil, invalidWorkflow(err)
	}
	source, err := l.invoked(call)
	if err != nil {
		return nil, err
	}
	options.Cluster, options.Draft = l, draft
	compiled, err := workflow.Compile(source, options)
	return compiled, invalidWorkflow(err)
}

func (l *library) invoked(call *api.Invocation) (workflow.Source, error) {
	if call.Template == "" {
		return l.source(call.SourceName, call.Source, call.Files)
	}
	if call.Source != "" || len(call.Files) > 0 {
		return workflow.Source{}, api.Errorf(api.Error_invalid, "give either a template's name, or a source and its files")
	}
	name, version, err := workflow.ParseReference(call.Template)
	if err != nil {
		return workflow.Source{}, invalidWorkflow(err)
	}
	return l.Template(name, version)
}

// admit checks a workflow as it would be once stored, and returns its record.
func (l *library) admit(request *api.PutWorkflowRequest) (*statepb.Template, error) {
	source, err := l.source(request.SourceName, request.Source, request.Files)
	if err != nil {
		return nil, err
	}
	// Parameters are not known yet, nor config values, which a run reads when it starts.
	options := workflow.Options{Cluster: l, Draft: true, ConfigLater: true}
	compiled, err := workflow.Compile(source, options)
	if err != nil {
		return nil, invalidWorkflow(err)
	}
	name := cmp.Or(request.Name, compiled.Plan.Name)
	if workflow.IsPath(name) {
		return nil, api.Errorf(api.Error_invalid, "a stored workflow cannot be called %.80q, which would be taken for a file", name)
	}
	if slices.Contains(l.used, name) { // It would then use this very version, which may close a cycle.
		l.sources[reference(name, 0)] = source
		_, err = workflow.Compile(source, options)
	}
	if err = cmp.Or(err, workflow.CheckName(name), compiled.OpenFiles.Err()); err != nil {
		return nil, invalidWorkflow(err)
	}
	stored := &api.Workflow{Name: name, Description: compiled.Description, Params: compiled.Params, Source: request.Source}
	for _, f := range request.Files {
		stored.Files = append(stored.Files, &api.WorkflowFile{Name: f.Name, Sha256: f.Sha256, Size: f.Size})
	}
	slices.SortFunc(stored.Files, func(a, b *api.WorkflowFile) int { return cmp.Compare(a.Name, b.Name) })
	return &statepb.Template{Workflow: stored, Uses: l.used}, nil
}

// invalidWorkflow gives a mistake in a workflow its code, and leaves one that has a code alone.
func invalidWorkflow(err error) error {
	if _, coded := errors.AsType[*api.Error](err); err == nil || coded {
		return err
	}
	return api.Errorf(api.Error_invalid, "%v", err)
}
