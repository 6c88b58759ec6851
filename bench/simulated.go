package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/nodepb"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/cmd/muster/devcluster"
	"github.com/muster-fleet/muster/internal/fanout"
	"github.com/muster-fleet/muster/internal/pki"
	"github.com/muster-fleet/muster/internal/wire"
)

const (
	simulatedLabel = "simulated=yes"
	// arrivals is how many simulated agents enrol, or attach for the first time, at once.
	arrivals = 32
)

// simulated is an agent with a certificate, a connection and a link of its own, but with no gossip,
// journal or processes: every step succeeds as soon as it is ordered.
type simulated struct {
	link     *fanout.Link
	attached func()
}

// simulate enrols and starts agents, which run until stop is called.
func simulate(ctx context.Context, fleet *devcluster.Cluster, hosts int) (stop func(), err error) {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	stop = func() {
		cancel()
		running.Wait()
	}
	links, err := enrolSimulated(ctx, fleet, hosts)
	if err != nil {
		return stop, err
	}
	arriving := make(chan struct{}, arrivals)
	for _, link := range links {
		select {
		case arriving <- struct{}{}:
		case <-ctx.Done():
			return stop, ctx.Err()
		}
		running.Go(func() {
			// Only removal ends a link with an error, and then its host is missed.
			_ = link.Run(ctx, &simulated{link, sync.OnceFunc(func() { <-arriving })})
		})
	}
	return stop, nil
}

func enrolSimulated(ctx context.Context, fleet *devcluster.Cluster, hosts int) ([]*fanout.Link, error) {
	token, err := fleet.Client.CreateToken(ctx, &api.CreateTokenRequest{Role: api.Rule_agent})
	if err != nil {
		return nil, err
	}
	config, err := pki.DialWithCA(fleet.Context.CA)
	if err != nil {
		return nil, err
	}
	conn, err := wire.Dial(fleet.Servers[0].Address, config)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	links := make([]*fanout.Link, hosts)
	enrolling, ctx := errgroup.WithContext(ctx)
	enrolling.SetLimit(arrivals)
	for i := range links {
		enrolling.Go(func() error {
			name := fmt.Sprintf("simulated-%05d", i)
			key, err := pki.NewKey()
			if err != nil {
				return err
			}
			given, err := nodepb.NewMembershipClient(conn).Enrol(ctx, &nodepb.EnrolRequest{
				Token: token.Token, Role: api.Rule_agent, Name: name, Id: pki.NewID(), PublicKey: key.Public,
			})
			if err != nil {
				return err
			}
			tls, err := pki.NewCredentials(given.CaCertificate, given.Certificate, key.Private)
			links[i] = fanout.NewLink(fanout.LinkConfig{
				Name: name, Facts: &statepb.HostFacts{Labels: []string{simulatedLabel}},
				Secret: given.Secret, Servers: given.Servers, TLS: tls, Logger: hclog.NewNullLogger(),
			})
			return err
		})
	}
	return links, enrolling.Wait()
}

func (s *simulated) Attached() { s.attached() }

func (s *simulated) Order(o fanout.Order) {
	var (
		order nodepb.Order
		own   nodepb.HostOrder
	)
	if !o.Fresh || order.UnmarshalVT(o.Payload) != nil || own.UnmarshalVT(o.Private) != nil {
		return
	}
	report := &nodepb.Report{Run: order.Run, Sequence: order.Sequence}
	for _, word := range own.Words {
		report.Words = append(report.Words, &nodepb.WordReport{Word: word, State: nodepb.WordReport_succeeded})
	}
	if data, err := report.MarshalVT(); err == nil {
		s.link.Report(data)
	}
}

func (s *simulated) Answer(context.Context, []byte) []byte { return nil }
