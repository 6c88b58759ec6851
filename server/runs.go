package server

import (
	"context"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/server/controller"
	"github.com/muster-fleet/muster/server/controller/lockstep"
	"github.com/muster-fleet/muster/server/service"
)

// wireRuns joins the service to the driver, which knows the progress that is not in the log.
func (p *peer) wireRuns(core *service.Core) {
	driver := lockstep.New(p.Log.Named("runs"))
	api.RegisterRunsServer(p.rpc, service.Runs{Workflows: service.Workflows{Core: core}, Driver: driver})
	p.loops = append(p.loops, lockstep.WatchVoters, func(ctx context.Context, term *controller.Term) {
		driver.Lead(ctx, term, term.Tree, p.notifier.Silencer(term))
	})
}
