// Package limits names every bound on a size, a count or a time, with its reason.
package limits

import (
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/muster-fleet/muster/api"
)

// Requests and their retries.
const (
	// RequestBytes bounds one request, and leaves room under the largest command that the log takes.
	RequestBytes = 7 << 20
	// FrameBytes is where a batch of calls or replies is cut; one larger item travels alone.
	FrameBytes = 256 << 10
	// ResponseBytes bounds one answer, such as a whole datastore.
	ResponseBytes = 1 << 30
	// CallsPerStream bounds the calls in progress on one connection.
	CallsPerStream = 1 << 15
	// Clients bounds the registered client ids.
	Clients = 1 << 20
	// ClientIdle is how long an unused client id, and its results, are kept.
	ClientIdle = 10 * time.Minute
	// ResultsPerClient bounds the results that a client has not acknowledged.
	ResultsPerClient = 1 << 16
	// IdempotencyKeys bounds the keys remembered at once. More are refused; none is evicted.
	IdempotencyKeys = 1 << 20
	// IdempotencyKeyAge is how long a retry with an Idempotency-Key gets the first result.
	IdempotencyKeyAge = time.Hour
	// IdempotencyKeyBytes is ample for a UUID with a prefix.
	IdempotencyKeyBytes = 128
	// LeaderWait is how long a server holds a call while there is no leader, to hide elections.
	LeaderWait = 5 * time.Second
	// Handshake is how long a new connection may take over TLS and its first request.
	Handshake = 10 * time.Second
	// EventsPerTopic is how far back a watch can resume. Topics are kept apart, so that a busy
	// lock does not push out the history of hosts.
	EventsPerTopic = 1 << 15
	// WatchHeartbeat is how often a watch hears from its server when nothing happens.
	WatchHeartbeat = time.Second
)

// Nodes and tokens.
const (
	// NameBytes bounds the name of a node or token: the longest DNS name.
	NameBytes = 253
	// Servers allows for replacing members of a cluster of five, one beside the other.
	Servers = 9
	// Tokens bounds bearer and join tokens together.
	Tokens = 100_000
	// JoinTokenTTL is the default life of a join token.
	JoinTokenTTL = 24 * time.Hour
	// Duration bounds every duration in a request, which keeps sums of them from overflowing.
	Duration = 10 * 365 * 24 * time.Hour
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckName refuses a name that could not stand unquoted in a selector, a path or a file name.
func CheckName(what, name string) error {
	if len(name) > NameBytes {
		return api.Errorf(api.Error_too_large, "%s is %d bytes long; the limit is %d", what, len(name), NameBytes)
	}
	if !namePattern.MatchString(name) {
		return api.Errorf(api.Error_invalid, "%s %q must start with a letter or digit, and hold only those, '.', '_' and '-'", what, name)
	}
	return nil
}

// CheckText refuses text that is too long, or is not one line of printable UTF-8.
func CheckText(what, text string, maxBytes int) error {
	if len(text) > maxBytes {
		return api.Errorf(api.Error_too_large, "%s is %d bytes long; the limit is %d", what, len(text), maxBytes)
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return api.Errorf(api.Error_invalid, "%s %q must be UTF-8 with no control characters", what, text)
	}
	return nil
}

// CheckDuration refuses a duration outside the given range.
func CheckDuration(what string, d, least, most time.Duration) error {
	if d < least || d > most {
		return api.Errorf(api.Error_invalid, "%s must be between %v and %v, not %v", what, least, most, d)
	}
	return nil
}
