package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/muster-fleet/muster/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleSession_Lock() {
	ctx := context.Background()
	c := must(client.Open(ctx, client.FromEnvironment()))
	defer c.Close()
	session := must(c.NewSession(ctx, client.TTL(30*time.Second), client.Name("nightly backup")))
	defer session.Close(ctx)

	lock := must(session.Lock(ctx, "db/backup"))
	// Do the work under lock.Context(), and send lock.Token() with whatever it writes.
	if _, err := session.TryLock(ctx, "db/backup"); errors.Is(err, client.ErrHeld) {
		fmt.Println(err)
	}
	fmt.Println("lost:", lock.Unlock(ctx))
	// Output:
	// lock "db/backup" is held by admin (nightly backup)
	// lost: <nil>
}

func ExamplePriority() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()
	routine := must(c.NewSession(ctx, client.TTL(time.Minute)))
	defer routine.Close(ctx)
	emergency := must(c.NewSession(ctx, client.TTL(time.Minute), client.Name("on call")))
	defer emergency.Close(ctx)

	low := must(routine.Lock(ctx, "deploy", client.Priority(10)))
	go func() {
		<-low.Context().Done()
		fmt.Println(context.Cause(low.Context()))
		// Clean up, and then let go. Unlock repeats the cause.
		_ = low.Unlock(ctx)
	}()
	must(emergency.Lock(ctx, "deploy", client.Priority(90)))
	fmt.Println("the emergency has the lock")
	// Output:
	// lock "deploy" was pre-empted by admin (on call): priority 90 is above 10
	// the emergency has the lock
}

func ExampleSession_Campaign() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()
	session := must(c.NewSession(ctx, client.TTL(time.Minute)))
	defer session.Close(ctx)

	leadership := must(session.Campaign(ctx, "scheduler", "192.0.2.7:8080"))
	for leader, err := range c.Observe(ctx, "scheduler") {
		if must(leader, err).Value == "" {
			fmt.Println("nobody leads")
			break
		}
		fmt.Println(leader.Value, "leads")
		fmt.Println("lost:", leadership.Resign(ctx))
	}
	// Output:
	// 192.0.2.7:8080 leads
	// lost: <nil>
	// nobody leads
}

func ExampleClient_Exec() {
	ctx := context.Background()
	c := must(client.Open(ctx))
	defer c.Close()

	for _, host := range must(c.Hosts(ctx, "role=web")) {
		fmt.Println(host.Name, "is in rack", host.Labels["rack"])
	}
	for _, host := range must(c.Exec(ctx, "role=web", "sh", "-c", `test "$MUSTER_HOST" = host-1 || exit 3`)).Hosts {
		fmt.Println(host.Name, host.Result, host.ExitCode)
	}
	// Output:
	// host-1 is in rack a
	// host-2 is in rack b
	// host-1 succeeded 0
	// host-2 failed 3
}
