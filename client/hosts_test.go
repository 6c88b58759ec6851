package client_test

import (
	"context"
	"fmt"

	"github.com/muster-fleet/muster/client"
)

func ExampleClient_Hosts() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()

	must(c.LabelHosts(ctx, "host-2", map[string]string{"tier": "canary"}))
	for _, host := range must(c.Hosts(ctx, "role=web,tier=canary")) {
		fmt.Println(host.Name, "is in rack", host.Labels["rack"])
	}
	// Output: host-2 is in rack b
}
