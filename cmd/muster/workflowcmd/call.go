package workflowcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
	"github.com/muster-fleet/muster/cmd/muster/cli"
	"github.com/muster-fleet/muster/internal/workflow"
	"github.com/muster-fleet/muster/internal/yamldoc"
)

// Call is a workflow named on the command line, with its parameters.
type Call struct {
	params     []string
	paramsFile string

	// folder and local are set once a file has been checked on this machine.
	folder *workflow.Folder
	local  *workflow.Compiled
}

// AddFlags gives a command -p and --params-file.
func AddFlags(cmd *cobra.Command) *Call {
	call := &Call{}
	cmd.Flags().StringArrayVarP(&call.params, "param", "p", nil, "a parameter as `key=value`; a list is a,b or [\"a\", \"b\"]; may be repeated")
	cmd.Flags().StringVar(&call.paramsFile, "params-file", "", "YAML or JSON `file` of parameters, which -p overrides")
	return call
}

// Prepare makes the request for a workflow file or a stored workflow. A file is checked here first,
// as far as that needs no cluster.
func (c *Call) Prepare(fileOrName string) (*api.Invocation, error) {
	return c.prepare(fileOrName, false)
}

func (c *Call) prepare(fileOrName string, draft bool) (*api.Invocation, error) {
	call, err := c.parameters()
	if err != nil {
		return nil, err
	}
	if !workflow.IsPath(fileOrName) {
		call.Template = fileOrName
		return call, nil
	}
	options, err := workflow.OptionsOf(call)
	if err != nil {
		return nil, err
	}
	source, folder, err := workflow.Load(fileOrName)
	if err != nil {
		return nil, err
	}
	options.Draft = draft
	if c.local, err = workflow.Compile(source, options); err != nil {
		return nil, err
	}
	c.folder, call.Source, call.SourceName, call.Files = folder, source.Text, source.Name, folder.Used()
	return call, nil
}

func (c *Call) parameters() (call *api.Invocation, err error) {
	call = &api.Invocation{Params: map[string]string{}, ParamsFileName: c.paramsFile}
	for i, param := range c.params {
		name, value, ok := strings.Cut(param, "=")
		if _, twice := call.Params[name]; twice {
			return nil, cli.Usagef("-p %s is given twice; write a list as %s=a,b", name, name)
		}
		if !ok || !utf8.ValidString(param) { // It is not shown, since it may be a secret.
			return nil, cli.Usagef("-p takes key=value as UTF-8 text, and -p number %d is not that", i+1)
		}
		call.Params[name] = value
	}
	if c.paramsFile != "" {
		call.ParamsFile, err = yamldoc.ReadText(c.paramsFile)
	}
	return call, err
}

// Upload sends the files of a prepared workflow that are too large to go in its request, unless the
// cluster has them.
func (c *Call) Upload(ctx context.Context, to *client.Client) error {
	if c.folder == nil {
		return nil
	}
	used := c.folder.Used()
	for i, file := range workflow.PlanFiles(used) {
		if used[i].Content == nil {
			if err := c.upload(ctx, to, file); err != nil {
				return fmt.Errorf("send %s: %w", c.folder.Path(file.Name), err)
			}
		}
	}
	return nil
}

func (c *Call) upload(ctx context.Context, to *client.Client, file *api.PlanFile) error {
	content, err := os.Open(c.folder.Path(file.Name))
	if err != nil {
		return err
	}
	defer content.Close()
	return to.UploadFile(ctx, file, content)
}

// draft expands a workflow as far as its parameters allow. It asks the cluster only if it must.
func (c *Call) draft(cmd *cobra.Command, fileOrName string) (plan *api.Plan, err error) {
	call, err := c.prepare(fileOrName, true)
	if err != nil {
		return nil, err
	}
	if c.local != nil && !c.local.NeedsCluster {
		return c.local.Plan, nil
	}
	cluster, err := cli.Connect(cmd)
	if errors.Is(err, client.ErrNoContext) && c.local != nil {
		cli.Remarkf("The stored workflows and config values that %s names are left out, for want of a cluster to ask.", fileOrName)
		return c.local.Plan, nil
	}
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	return cluster.CheckWorkflow(cmd.Context(), call)
}
