package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/muster-fleet/muster/client"
)

func ExampleConfig_Write() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()
	store := c.Config("counters")
	must(store.Set(ctx, "/builds", 41))

	// Compare and set: try again if somebody else commits between the read and the write.
	for {
		var builds int
		revision := must(store.Get(ctx, "/builds", &builds))
		options := client.WriteOptions{CommitOptions: client.CommitOptions{IfRevision: &revision, Reason: "one more"}}
		if _, err := store.Write(ctx, options, client.Replace("/builds", builds+1)); !errors.Is(err, client.ErrWrongRevision) {
			fmt.Println(builds+1, err)
			break
		}
	}
	// Output: 42 <nil>
}

func ExampleConfig_Lock() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()
	store := c.Config("network")
	must(store.Set(ctx, "/interfaces[name=eth0]/mtu", 1500))

	routine := must(store.Lock(ctx, client.EditOptions{Priority: 10, Timeout: 10 * time.Minute}))
	if err := routine.Edit(ctx, client.Replace("/interfaces[name=eth0]/mtu", 9000)); err != nil {
		log.Panic(err)
	}

	// One request takes the lock from the routine edit, and brings its own.
	emergency := must(store.Lock(ctx, client.EditOptions{
		Priority: 15, UnlockAfterCommit: true,
		Edits: []client.Edit{client.Merge("/interfaces[name=eth0]", map[string]bool{"enabled": false})},
	}))
	fmt.Println("unlocked:", must(emergency.Commit(ctx, client.CommitOptions{Reason: "link flaps"})).Unlocked)

	<-routine.Context().Done()
	fmt.Println("pre-empted:", errors.Is(context.Cause(routine.Context()), client.ErrPreempted))
	var interfaces []map[string]any
	must(store.Get(ctx, "/interfaces", &interfaces))
	fmt.Println(interfaces)
	// Output:
	// unlocked: true
	// pre-empted: true
	// [map[enabled:false mtu:1500 name:eth0]]
}

func ExampleCache() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()
	type web struct {
		Replicas int      `json:"replicas"`
		Hosts    []string `json:"hosts"`
	}
	store := c.Config("shop")
	must(store.Set(ctx, "/web", web{Replicas: 2, Hosts: []string{"a"}}))

	cached := must(client.Cache[web](ctx, store, "/web"))
	first := cached.Load() // From memory, so call it wherever the settings are used.
	fmt.Println(first.Value)

	must(store.Write(ctx, client.WriteOptions{}, client.Replace("/web/replicas", 3), client.Create("/web/hosts/-", "b")))
	<-first.Superseded()
	fmt.Println(cached.Load().Value)
	// Output:
	// {2 [a]}
	// {3 [a b]}
}
