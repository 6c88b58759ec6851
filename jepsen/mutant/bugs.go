package mutant

// All lists the planted bugs.
var All = []Mutant{
	{
		// A leader answers reads without asking whether it still leads.
		Name: "stale-read", Workload: "lock", Nemesis: "pause", Check: "linearizable",
		file: "server/service/service.go",
		from: "if CallOf(ctx).Stale {",
		to:   "if true {",
	},
	{
		// A grant to a waiter gets the token of the grant before.
		Name: "reused-token", Workload: "lock", Nemesis: "client", Check: "fenced counter loses no update",
		file: "fsm/lock/claim.go",
		from: "s.lastToken++",
		to:   "if waiting == nil { s.lastToken++ }",
	},
	{
		// A retried write is applied again.
		Name: "no-deduplication", Workload: "lock", Nemesis: "kill", Check: "no undeserved refusal",
		file: "fsm/retries.go",
		from: "return r.results.Get(call{origin.Client, origin.Sequence})",
		to:   "return Result{}, false",
	},
	{
		// Log entries are acknowledged while they are only in memory.
		Name: "reply-before-sync", Workload: "lock", Nemesis: "power", Check: "tokens only rise",
		file: "raftstore/storage.go",
		from: "return s.check(s.log.Sync(index))",
		to:   "return nil",
	},
	{
		// Leases run on the leader's wall clock.
		Name: "expiry-by-wall-clock", Workload: "lock", Nemesis: "clock", Check: "linearizable",
		file: "server/replica/machine.go",
		from: "Now: stamp.Time,",
		to:   "Now: time.Duration(stamp.Wall.UnixNano()),",
	},
	{
		// A pre-empted holder loses the lock before it has been told.
		Name: "grant-before-notice", Workload: "lock", Nemesis: "client", Check: "no two live contexts",
		file: "fsm/lock/claim.go",
		from: "if claim.Fenced {",
		to:   "if true {",
	},
}
