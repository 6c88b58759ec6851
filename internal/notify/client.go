// Package notify speaks to the receivers of alerts: webhooks and Prometheus Alertmanager.
package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
)

// Client sends to one receiver. Its errors never hold more of the URL than its host, because a
// webhook's path is often its password.
type Client struct {
	receiver *api.Receiver
	url      *url.URL
	http     *http.Client
}

// New checks a receiver's settings, and connects to nothing.
func New(receiver *api.Receiver) (*Client, error) {
	u, err := url.Parse(receiver.Url)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("a receiver's URL must start with http:// or https:// and a host")
	case receiver.Ca != "" && u.Scheme != "https":
		return nil, errors.New("a CA would have no effect on an http:// URL")
	case receiver.BearerToken != "" && u.User != nil:
		return nil, errors.New("give either a token or a user and password in the URL, not both")
	case strings.ContainsFunc(receiver.BearerToken, unicode.IsControl):
		return nil, errors.New("a receiver's token must be one line")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: limits.ReceiverTimeout}
	if receiver.Ca != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(receiver.Ca)) {
			return nil, errors.New("the CA holds no PEM certificate")
		}
	}
	return &Client{receiver: receiver, url: u, http: &http.Client{
		Transport: transport,
		Timeout:   limits.ReceiverTimeout,
		// Following one would turn a POST into a GET, whose success would pass for delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Address is the part of a receiver's URL that is safe to show.
func Address(receiver *api.Receiver) string {
	u, err := url.Parse(receiver.Url)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

// Close frees the client's connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// call sends body, unless it is nil, and decodes the answer into answer, unless that is nil.
func (c *Client) call(ctx context.Context, method string, target *url.URL, body, answer any) error {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), &encoded)
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "muster")
	if token := c.receiver.BearerToken; token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d %s", Address(c.receiver), response.StatusCode, http.StatusText(response.StatusCode))
	}
	if answer != nil && json.NewDecoder(io.LimitReader(response.Body, limits.ReceiverAnswerBytes)).Decode(answer) != nil {
		return fmt.Errorf("%s did not answer as an Alertmanager does", Address(c.receiver))
	}
	return nil
}

func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}
