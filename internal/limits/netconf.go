package limits

import "time"

// NETCONF. Counts are for each server.
const (
	// NetconfLease is how long the locks of a session outlive its server.
	NetconfLease = DefaultSessionTTL
	// NetconfSessions bounds the connections that have logged in.
	NetconfSessions = 512
	// NetconfLogins bounds those that have not yet. A new one takes the place of the oldest, so
	// that silent connections keep nobody out.
	NetconfLogins = 256
	// NetconfPatience is the time for logging in and saying hello, for sending the rest of a
	// message, and for taking each piece of a reply.
	NetconfPatience = time.Minute
	// NetconfMessageBytes bounds a request, and fits about 70,000 interfaces.
	NetconfMessageBytes = 16 << 20
	// NetconfSmallBytes is the size above which a request waits to be one of NetconfLarge.
	NetconfSmallBytes = 64 << 10
	// NetconfLarge bounds the large requests that are in memory at once.
	NetconfLarge = 4
	// NetconfNodes bounds the elements, attributes and texts of a request, at 200 bytes each.
	NetconfNodes = 1 << 20
	// NetconfAttributes bounds those of one element, which each look-up of a namespace searches.
	NetconfAttributes = 256
	// NetconfDepth allows for the deepest store inside an operation.
	NetconfDepth = ConfigDepth + 8
	// NetconfFilterSteps bounds the comparisons of one filter, at about a second of work.
	NetconfFilterSteps = 20_000_000
	// NetconfReportedEdits bounds the edits that one notification lists.
	NetconfReportedEdits = 1000
	// TokenSSHKeys bounds the public keys of one token.
	TokenSSHKeys = 16
)
