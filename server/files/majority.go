package files

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/internal/filestore"
	"github.com/muster-fleet/muster/internal/limits"
)

// A question gets from one server the files that it lacks.
type question func(context.Context, Server, *api.FileList) (*api.FileList, error)

func (k *Keeper) check(ctx context.Context, server Server, list *api.FileList) (*api.FileList, error) {
	if server.Conn == nil {
		return k.Check(ctx, list)
	}
	ctx, cancel := context.WithTimeout(ctx, limits.FileCheck)
	defer cancel()
	return nodepb.NewReplicasClient(server.Conn).Check(ctx, list)
}

func (k *Keeper) hold(ctx context.Context, server Server, list *api.FileList) (*api.FileList, error) {
	if server.Conn == nil {
		return k.Hold(ctx, list)
	}
	// A copy may take long, so a frozen server is found out by the quick question first.
	if lacking, err := k.check(ctx, server, list); err != nil || len(lacking.GetFiles()) == 0 {
		return lacking, err
	}
	return nodepb.NewReplicasClient(server.Conn).Hold(ctx, list)
}

type answer struct {
	Server
	lacks map[string]bool // by checksum
	err   error
}

// ask puts a question to all the servers at once, and yields the answers as they come.
func ask(ctx context.Context, servers []Server, files []*api.PlanFile, q question) iter.Seq[answer] {
	return func(yield func(answer) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers := make(chan answer, len(servers))
		for _, server := range servers {
			go func() {
				lacking, err := q(ctx, server, &api.FileList{Files: files})
				a := answer{server, map[string]bool{}, err}
				for _, file := range lacking.GetFiles() {
					a.lacks[file.GetSha256()] = true
				}
				answers <- a
			}()
		}
		for range servers {
			if !yield(<-answers) {
				return
			}
		}
	}
}

// A tally counts which voters have which files.
type tally struct {
	voters, answered int
	copies           map[string]int
	failures         []answer
}

func (t *tally) secure(file *api.PlanFile) bool { return t.copies[file.GetSha256()] > t.voters/2 }

// open reports whether the voters still to answer could make the file secure.
func (t *tally) open(file *api.PlanFile) bool {
	return !t.secure(file) && t.copies[file.GetSha256()]+t.voters-t.answered > t.voters/2
}

// count asks the voters, until it is settled for each file whether a majority has it.
func count(ctx context.Context, voters []Server, files []*api.PlanFile, q question) *tally {
	t := &tally{voters: len(voters), copies: map[string]int{}}
	for a := range ask(ctx, voters, files, q) {
		if t.answered++; a.err != nil {
			t.failures = append(t.failures, a)
		}
		for _, file := range files {
			if a.err == nil && !a.lacks[file.GetSha256()] {
				t.copies[file.GetSha256()]++
				a.lacks[file.GetSha256()] = true // a file listed twice counts once
			}
		}
		if !slices.ContainsFunc(files, t.open) {
			break
		}
	}
	return t
}

// Missing returns the files that are not on a majority of the voters.
func (k *Keeper) Missing(ctx context.Context, files []*api.PlanFile) ([]*api.PlanFile, error) {
	for _, file := range files {
		if err := filestore.Check(file); err != nil {
			return nil, err
		}
	}
	voters, err := k.voters()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(files), count(ctx, voters, files, k.check).secure), ctx.Err()
}

// Secure returns once the files are on a majority of the voters, where they are then safe
// from collection for most of limits.FileGrace.
func (k *Keeper) Secure(ctx context.Context, files []*api.PlanFile) error {
	if len(files) == 0 {
		return nil
	}
	voters, err := k.voters()
	if err != nil {
		return err
	}
	t := count(ctx, voters, files, k.hold)
	i := slices.IndexFunc(files, func(file *api.PlanFile) bool { return !t.secure(file) && !t.open(file) })
	if i < 0 {
		return nil
	}
	if t.copies[files[i].GetSha256()] == 0 && len(t.failures) == 0 {
		return api.Errorf(api.Error_not_found, "the cluster does not have file %q; upload it again", files[i].GetName())
	}
	code, causes := api.Error_unavailable, make([]string, len(t.failures))
	for i, a := range t.failures {
		failure := api.AsError(a.err)
		causes[i] = fmt.Sprintf("%s: %s", a.Name, failure.GetMessage())
		if failure.GetCode() == api.Error_too_large {
			code = api.Error_too_large
		}
	}
	return api.Errorf(code, "file %q cannot be stored on a majority of servers (%s)", files[i].GetName(), strings.Join(causes, "; "))
}

func (k *Keeper) voters() ([]Server, error) {
	servers, err := k.Cluster.Servers()
	servers = slices.DeleteFunc(servers, func(s Server) bool { return !s.Voter })
	if err == nil && len(servers) == 0 {
		err = api.Errorf(api.Error_unavailable, "this server does not know its cluster yet")
	}
	return servers, err
}
