package limits

import "time"

// Runs.
const (
	// ActiveRuns bounds the runs that are not over; the end of each wave looks at all that wait.
	ActiveRuns = 1000
	// OpenWords bounds the steps of one run in progress at once, and so its processes on a host.
	// The rest of a wider parallel node start as these end.
	OpenWords = 100
	// OpenWordBytes bounds the open steps of one run, with their parameters, to what one order carries.
	OpenWordBytes = OrderBytes - 64<<10
	// SecretBytes bounds a run's secrets together; they travel to each host separately.
	SecretBytes = OrderPrivateBytes / 2
	// StepErrorBytes is what the log keeps of the reason for a failure.
	StepErrorBytes = 512
	// ErrorsPerBarrier bounds the different reasons in one commit. Further hosts keep their result
	// and exit code.
	ErrorsPerBarrier = 256
	// NamedHosts is how many hosts a message or a barrier's description names.
	NamedHosts = 8

	// OrderInterval is how often an order is repeated to a host that owes a result.
	OrderInterval = time.Second
	// MissedOrders is how many repeats a host must miss to be shown as unresponsive.
	MissedOrders = 2
	// DefaultUnreachableAfter outlasts an agent's restart and any election.
	DefaultUnreachableAfter = 30 * time.Second
	// MinUnreachableAfter leaves time for an agent to find a new parent.
	MinUnreachableAfter = time.Second
	// ReconnectGrace is how long a host may be away before a wave begins without it.
	ReconnectGrace = 3 * time.Second
	// ProgressRecovery is how long a new controller holds back answers about runs in progress for
	// hosts that have yet to report to it, so that no percentage falls.
	ProgressRecovery = 2 * time.Second
	// SilenceTimeout bounds a mute or unmute step that sets no timeout.
	SilenceTimeout = time.Minute
	// BlockedRecheck is how often a wave that waits for hosts to come Up looks again.
	BlockedRecheck = 500 * time.Millisecond

	// FinishedRunAge, FinishedRuns and FinishedRunBytes bound the runs that are kept, and can be
	// resumed, once they are over. The oldest go first.
	FinishedRunAge   = 30 * 24 * time.Hour
	FinishedRuns     = 1000
	FinishedRunBytes = 32 << 20
)
