package notify_test

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/notify"
)

func fire(t *testing.T, receiver *api.Receiver) error {
	t.Helper()
	client, err := notify.New(receiver)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Fire(t.Context(), "c1", []*api.Alert{{Name: "MusterStepFailed", Summary: "<!channel> failed"}})
}

func TestWebhookOverTLSWithAToken(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r.Header.Get("Authorization") + " " + string(body)
	}))
	defer server.Close()
	receiver := &api.Receiver{Url: server.URL, BearerToken: "t0"}
	if err := fire(t, receiver); err == nil {
		t.Fatal("an unknown certificate was trusted")
	}
	receiver.Ca = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	if err := fire(t, receiver); err != nil {
		t.Fatal(err)
	}
	if got := <-requests; !strings.HasPrefix(got, "Bearer t0 ") || !strings.Contains(got, `"text":"[firing] \u0026lt;!channel\u0026gt; failed"`) {
		t.Errorf("got %s", got)
	}
}

func TestFailuresKeepTheURLSecret(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved/hush":
			http.Redirect(w, r, "/login", http.StatusFound)
		case "/broken/hush":
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	base := strings.Replace(server.URL, "://", "://me:hush@", 1)
	for url, want := range map[string]string{base + "/moved/hush": "answered 302", base + "/broken/hush": "EOF", base + "/%hush": "must start with http"} {
		if err := fire(t, &api.Receiver{Url: url}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
}
