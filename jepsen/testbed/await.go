package testbed

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/muster-fleet/muster/client"
)

// Patience bounds whatever must happen once faults have ended. It takes seconds at most, so a
// verdict does not depend on the speed of the machine.
const Patience = 90 * time.Second

const (
	pollPeriod = 50 * time.Millisecond
	tryTimeout = 15 * time.Second
)

// Eventually calls try until it succeeds, or returns its last error once Patience has run out.
func Eventually(ctx context.Context, try func(context.Context) error) error {
	for started := time.Now(); ; time.Sleep(pollPeriod) {
		bounded, cancel := context.WithTimeout(ctx, tryTimeout)
		err := try(bounded)
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Since(started) > Patience:
			return fmt.Errorf("still after %v without faults: %w", Patience, err)
		}
	}
}

// AwaitLeader waits until every server is a healthy voter, and returns the one that leads.
func (b *Bed) AwaitLeader(ctx context.Context) (leader *Node, err error) {
	crashed, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = Eventually(crashed, func(ctx context.Context) error {
		if crashes := b.Crashes(); len(crashes) > 0 {
			stop(fmt.Errorf("%s", crashes[0]))
			return ctx.Err()
		}
		status, err := b.Client.Status(ctx)
		if err != nil {
			return err
		}
		for _, server := range b.Servers {
			if server.Name == status.Leader {
				leader = server
			}
		}
		return status.CheckHealthy(len(b.Servers))
	})
	return leader, err
}

// AwaitAgreement waits until all servers hash to the same state, and returns that hash.
func (b *Bed) AwaitAgreement(ctx context.Context) (hash string, err error) {
	err = Eventually(ctx, func(ctx context.Context) error {
		hashes, lines := map[string]bool{}, []string{}
		for _, server := range b.Servers {
			c, err := client.Open(ctx, client.FromContext(Pinned(b.Context, server.Address)))
			if err != nil {
				return err
			}
			digest, err := c.Digest(ctx)
			c.Close()
			if err != nil {
				return err
			}
			hash, hashes[digest.Sha256] = digest.Sha256, true
			lines = append(lines, fmt.Sprintf("%s has %.12s after %d commands", server.Name, hash, digest.Commands))
		}
		if len(hashes) > 1 {
			return fmt.Errorf("%s", strings.Join(lines, ", "))
		}
		return nil
	})
	return hash, err
}

// Pinned returns a context for a client that talks to one server only.
func Pinned(c client.Context, address string) client.Context {
	c.Servers, c.Fixed = []string{address}, true
	return c
}
