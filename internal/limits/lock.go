package limits

import "time"

// Sessions and locks.
const (
	// MinSessionTTL leaves a lease room for an election and a renewal.
	MinSessionTTL = time.Second
	// DefaultSessionTTL is the lease of a session that names none.
	DefaultSessionTTL = 10 * time.Second
	// MaxSessionTTL bounds how long a dead holder keeps a lock.
	MaxSessionTTL = time.Minute
	// Sessions bounds the sessions open at once.
	Sessions = 1 << 20
	// Claims bounds the claims, held or waiting, of all sessions together.
	Claims = 1 << 20
	// ClaimID is above every id that a client may choose; the cluster picks from there up.
	ClaimID = 1 << 40
	// LockHolders bounds a semaphore's limit; each grant looks at all of its holders.
	LockHolders = 1000
	// LockNameBytes bounds the name of a lock or of a session.
	LockNameBytes = 512
	// LockValueBytes bounds what a holder publishes: an address, not a document.
	LockValueBytes = 4096
	// EndedClaimAge is how long an ended claim is kept to say why, or to refuse a late request.
	EndedClaimAge = 10 * time.Minute
)
