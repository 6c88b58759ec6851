package notify

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/muster-fleet/muster/api"
)

const (
	// Lifetime is how long an Alertmanager keeps an alert firing unless it is sent again.
	Lifetime = 5 * time.Minute
	// textLines is how many alerts the text of one webhook message spells out.
	textLines = 10

	firing, resolved = "firing", "resolved"
)

// wireAlert is an alert as Alertmanager takes it, and, with a status, as its webhooks give it.
type wireAlert struct {
	Status      string            `json:"status,omitempty"`
	Fingerprint string            `json:"fingerprint,omitempty"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

// webhookMessage follows Alertmanager's, so that what reads those reads these. Chat services read Text.
type webhookMessage struct {
	Version  string      `json:"version"`
	Receiver string      `json:"receiver"`
	Status   string      `json:"status"`
	Alerts   []wireAlert `json:"alerts"`
	Text     string      `json:"text"`
}

// Fire tells the receiver that alerts are firing. cluster tells them from those of other clusters.
func (c *Client) Fire(ctx context.Context, cluster string, alerts []*api.Alert) error {
	return c.send(ctx, cluster, firing, alerts)
}

// Resolve tells the receiver that alerts have ended.
func (c *Client) Resolve(ctx context.Context, cluster string, alerts []*api.Alert) error {
	return c.send(ctx, cluster, resolved, alerts)
}

func (c *Client) send(ctx context.Context, cluster, status string, alerts []*api.Alert) error {
	isWebhook, now := c.receiver.Kind == api.Receiver_webhook, time.Now().UTC()
	message := webhookMessage{Version: "4", Receiver: c.receiver.Name, Status: status, Text: text(status, alerts)}
	for _, a := range alerts {
		w := wireAlert{
			Labels: present(map[string]string{
				"alertname": a.Name, "severity": a.Severity, "muster_cluster": cluster,
				"host": a.Host, "instance": a.Host, "run": a.Run, "workflow": a.Workflow, "step": a.Step,
			}),
			Annotations: present(map[string]string{"summary": a.Summary, "description": a.Description, "silenced_by": a.SilencedBy}),
			StartsAt:    a.Started.AsTime(),
		}
		if w.StartsAt.After(now) { // An earlier controller's clock was ahead.
			w.StartsAt = now
		}
		if status == resolved {
			w.EndsAt = now
		} else if !isWebhook {
			w.EndsAt = now.Add(Lifetime)
		}
		if isWebhook {
			hash := fnv.New64a()
			fmt.Fprintf(hash, "%q", w.Labels)
			w.Status, w.Fingerprint = status, fmt.Sprintf("%016x", hash.Sum64())
		}
		message.Alerts = append(message.Alerts, w)
	}
	if isWebhook {
		return c.call(ctx, http.MethodPost, c.url, message, nil)
	}
	return c.call(ctx, http.MethodPost, c.url.JoinPath("api/v2/alerts"), message.Alerts, nil)
}

func present(fields map[string]string) map[string]string {
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	return fields
}

// text sums alerts up for a chat service, escaped so that users' words make no link or mention.
func text(status string, alerts []*api.Alert) string {
	var lines []string
	for _, a := range alerts[:min(len(alerts), textLines)] {
		if a.SilencedBy != "" {
			lines = append(lines, fmt.Sprintf("[silenced by %s] %s", a.SilencedBy, a.Summary))
		} else {
			lines = append(lines, fmt.Sprintf("[%s] %s", status, a.Summary))
		}
	}
	if more := len(alerts) - textLines; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(strings.Join(lines, "\n"))
}
