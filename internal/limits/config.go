package limits

import "time"

// Configuration stores. Sizes are those of configtree's estimate of memory.
const (
	// ConfigStores bounds the number of stores.
	ConfigStores = 10_000
	// ConfigStoreBytes bounds one tree, and fits about three million short leaves.
	ConfigStoreBytes = 384 << 20
	// ConfigDepth bounds the steps from the root to any node, so that any file fits.
	ConfigDepth = DocumentDepth
	// ConfigPathBytes bounds the text of a path in a request.
	ConfigPathBytes = 64 << 10
	// ConfigSearchedItems bounds the items of lists without keys that the selectors of one request
	// look through, which is done while the log waits. It allows for the longest list.
	ConfigSearchedItems = 4 << 20
	// ConfigReasonBytes bounds the reason kept with a revision.
	ConfigReasonBytes = 1024
	// ConfigRevisions is how many revisions a store keeps, for history, rollback and watches.
	ConfigRevisions = 10_000
	// ConfigHistoryBytes bounds what a store's old revisions hold beyond its running tree. The
	// revision before the latest is kept whatever its size.
	ConfigHistoryBytes = 128 << 20
	// ConfigUnconfirmed bounds the commits that await one confirmation, and pin history meanwhile.
	ConfigUnconfirmed = 16
	// ConfigQueuedBytes bounds the edits that wait for locks, in all stores together.
	ConfigQueuedBytes = 256 << 20
	// ConfigConflictPaths is how many conflicting paths are reported.
	ConfigConflictPaths = 32
	// ConfigEndedLocks is how many ended locks are remembered, each for at most EndedClaimAge.
	ConfigEndedLocks = 1 << 14
	// ConfigBatchBytes is the size at which a client cuts a large write into several edits of the
	// candidate. Their binary form may be half as large again, and still fits RequestBytes.
	ConfigBatchBytes = 4 << 20
	// ConfigPieceBytes is the size of those edits, small enough not to hold up other writes.
	ConfigPieceBytes = 256 << 10
	// ConfigShortestTimer is the least timeout of a lock, and the least time to confirm a commit.
	ConfigShortestTimer = time.Millisecond
	// ConfigHold is how long a lock that has no session lasts, unless it names a timeout.
	ConfigHold = time.Minute
	// ConfigWait is how long an edit that has no session stays in the queue, unless it says.
	ConfigWait = time.Minute
	// ConfigWatchSkips is how many revisions a watch passes over before it reports its progress,
	// so that a watcher of a quiet subtree can still resume.
	ConfigWatchSkips = ConfigRevisions / 10
)
