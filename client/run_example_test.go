package client_test

import (
	"context"
	"fmt"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/client"
)

func ExampleClient_StartRun() {
	ctx := context.Background()
	c := must(client.Open(ctx, client.FromEnvironment()))
	defer c.Close()

	const source = `
name: upgrade
params: {version: {type: string}}
steps:
  - {id: install, shell: echo "$MUSTER_PARAM_VERSION" > VERSION}
  - {id: report, run: [cat, VERSION]}`
	run := must(c.StartRun(ctx, &api.StartRunRequest{
		Selector: "all",
		Workflow: &api.Invocation{Source: source, Params: map[string]string{"version": "1.10"}},
	}))
	run = must(c.WaitRun(ctx, run.Id))
	fmt.Println(run.State)
	for chunk, err := range c.Output(ctx, run.Id, []string{"host-2"}, nil) {
		if len(must(chunk, err).Data) > 0 {
			fmt.Printf("%s: %s", chunk.Step, chunk.Data)
		}
	}
	// Output:
	// succeeded
	// report: 1.10
}
