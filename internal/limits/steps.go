package limits

import "time"

// Steps on a host.
const (
	// StepGrace is the time from TERM until a cancelled or timed-out step's processes are gone.
	StepGrace = 5 * time.Second
	// SupervisorIdle is how long a supervisor waits for another step before it frees its memory.
	SupervisorIdle = 30 * time.Second
	// OrderFresh is how long after its arrival an order may still start a step that had to wait.
	OrderFresh = 2 * time.Second
	// JournalFlush is how soon the journal takes what is already safe elsewhere. It is far
	// below SupervisorIdle, after which a supervisor's copy of a result is deleted.
	JournalFlush = time.Second
	// JournalRuns and JournalAge bound the runs that an agent remembers, with their output.
	JournalRuns = 2000
	JournalAge  = 35 * 24 * time.Hour
)

// Step output.
const (
	// OutputHeadBytes and OutputTailBytes are what is kept of one attempt: its start, which can
	// be followed live, and its end, where errors are.
	OutputHeadBytes = 768 << 10
	OutputTailBytes = 256 << 10
	// OutputHostBytes bounds the output that an agent keeps. The oldest goes first.
	OutputHostBytes = 256 << 20
	// OutputHosts bounds the hosts that one call reads.
	OutputHosts = 512
	// OutputPageBytes is shared among those hosts, and none gets more than OutputReplyBytes.
	OutputPageBytes  = 2 << 20
	OutputReplyBytes = 256 << 10
	// OutputCursorBytes has room for thousands of steps running at once.
	OutputCursorBytes = 64 << 10
	// OutputWait is how long a call waits for a host, enough for one to find a new controller.
	OutputWait = 5 * time.Second
	// OutputHurry is that wait for a caller that will ask again.
	OutputHurry = 500 * time.Millisecond
	// OutputPoll is the least pause between two looks at the output of a run that is being followed.
	OutputPoll = 200 * time.Millisecond
)

// Files that steps send to hosts.
const (
	// FileBytes bounds one file, at the size of a large disk image.
	FileBytes = 16 << 30
	// ScriptBytes bounds a script, which the agent holds in memory.
	ScriptBytes = 16 << 20
	// FileUnsyncedBytes of a file being written take a slow disk less than an election timeout.
	FileUnsyncedBytes = 8 << 20
	// FileDiskReserve is the free space that stored files leave to the log and the journal.
	FileDiskReserve = 256 << 20
	// FileGrace is how long a file that nothing refers to is kept after its last use. It covers
	// the time from an upload to the run that needs it, and is a relay's cache lifetime.
	FileGrace = time.Hour
	// FileStall is how long a transfer may be silent before it is tried elsewhere.
	FileStall = 15 * time.Second
	// FileRepair is how often a server looks for files to copy or to delete.
	FileRepair = 2 * time.Second
	// FileCheck is how long a server has to say which files it lacks.
	FileCheck = 3 * time.Second
	// FileSettle is how long a server must have followed a leader before it trusts its own state
	// to tell which files are no longer needed.
	FileSettle = 10 * time.Minute
)
