package notify

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Silence is one that an Alertmanager should have.
type Silence struct {
	// Author is its createdBy, by which it is found again.
	Author  string
	Comment string
	// It matches alerts whose Label is one of Values, with or without a port.
	Label  string
	Values []string
	Ends   time.Time
}

type wireSilence struct {
	ID        string        `json:"id,omitempty"`
	Matchers  []wireMatcher `json:"matchers"`
	StartsAt  time.Time     `json:"startsAt"`
	EndsAt    time.Time     `json:"endsAt"`
	CreatedBy string        `json:"createdBy"`
	Comment   string        `json:"comment"`
	Status    struct {
		State string `json:"state"`
	} `json:"status,omitzero"`
}

type wireMatcher struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	IsRegex bool   `json:"isRegex"`
}

// clockSkew is how far in the past a silence starts, so that it is in force at once on an
// Alertmanager whose clock is behind.
const clockSkew = time.Minute

func (s Silence) wire() wireSilence {
	quoted := make([]string, len(s.Values))
	for i, value := range s.Values {
		quoted[i] = regexp.QuoteMeta(value)
	}
	return wireSilence{
		Matchers:  []wireMatcher{{Name: s.Label, Value: "(" + strings.Join(quoted, "|") + ")(:[0-9]+)?", IsRegex: true}},
		StartsAt:  time.Now().UTC().Add(-clockSkew),
		EndsAt:    s.Ends.UTC().Truncate(time.Millisecond), // All that Alertmanager keeps.
		CreatedBy: s.Author,
		Comment:   s.Comment,
	}
}

// SyncSilences makes the silences of the given authors exactly those wanted, and touches no other.
// It keeps no ids, so it can take up from any point at which it was cut short.
func (c *Client) SyncSilences(ctx context.Context, authors []string, wanted []Silence) error {
	endpoint := c.url.JoinPath("api/v2/silences")
	var all []wireSilence
	if err := c.call(ctx, http.MethodGet, endpoint, nil, &all); err != nil {
		return err
	}
	live := map[string][]wireSilence{}
	for _, s := range all {
		if s.Status.State != "expired" {
			live[s.CreatedBy] = append(live[s.CreatedBy], s)
		}
	}
	// New silences come before old ones go, so that a host in both is never uncovered.
	for _, s := range wanted {
		want := s.wire()
		if i := slices.IndexFunc(live[s.Author], func(have wireSilence) bool { return slices.Equal(have.Matchers, want.Matchers) }); i >= 0 {
			have := live[s.Author][i]
			if live[s.Author] = slices.Delete(live[s.Author], i, i+1); have.EndsAt.Equal(want.EndsAt) {
				continue
			}
			want.ID, want.StartsAt = have.ID, have.StartsAt
		}
		if err := c.call(ctx, http.MethodPost, endpoint, want, nil); err != nil {
			return err
		}
	}
	for _, author := range authors {
		for _, s := range live[author] {
			if err := c.call(ctx, http.MethodDelete, c.url.JoinPath("api/v2/silence", url.PathEscape(s.ID)), nil, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
