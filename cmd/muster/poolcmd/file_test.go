package poolcmd

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

const sample = `name: billing
workers:
  - {number: 1, address: "127.0.0.1:9001"}
  - {number: 2, address: "127.0.0.1:9002"}
codes:
  - {name: link, from: "header:X-Link-Id", issuer: worker, number: {last_digits: 1}, match: "^1065"}
  - {name: request, from: ["header:X-Txn", "json:txn"], issuer: external}
initial: {path: /authorize}
health: {path: /healthz, interval: 1s}
on_failure: failover
pin_idle: 30m
`

func TestMistakesHaveTheirPosition(t *testing.T) {
	const workers = "workers:\n  - {number: 1, address: \"127.0.0.1:9001\"}\n  - {number: 2, address: \"127.0.0.1:9002\"}"
	for _, test := range []struct{ from, to, want string }{
		{"number: 2", "number: 12", "4:14: the code link cannot express worker number 12; its highest is 9"},
		{"last_digits: 1", "bits: {offset: 4, width: 1}", "4:14: the code link cannot express worker number 2; its highest is 1"},
		{"number: 2", "number: 1", "4:14: two workers have the number 1"},
		{"number: 2", "number: -2", "4:14: number is a whole number"},
		{"number: 2, ", "", `4:5: a worker needs the key "number"`},
		{"127.0.0.1:9002", "http://127.0.0.1:9002", `4:26: "http://127.0.0.1:9002" is not an address`},
		{"name: billing", "", "2:1: the pool needs a name"},
		{"name: request", "name: link", `7:12: two codes are named "link"`},
		{"header:X-Link-Id", "heder:X-Link-Id", `6:24: "heder:X-Link-Id" is not a place`},
		{"json:txn", "path:0", "7:44: path: takes the number of a segment"},
		{`"header:X-Link-Id"`, "{header: X-Link-Id}", "6:24: a place is text in quotes"},
		{", number: {last_digits: 1}", "", "6:5: a worker-issued code needs a number"},
		{"last_digits: 1", "last_digits: 1, first_digits: 1", "6:68: number takes one of"},
		{"last_digits: 1", "bits: {offset: 60, width: 8}", "6:68: bits may be 32 wide"},
		{"^1065", "(1065", "6:93: error parsing regexp"},
		{"issuer: external", "issuer: outside", `7:65: issuer is external or worker, not "outside"`},
		{"/healthz", "healthz", `9:16: "healthz" is not a path`},
		{"30m", "30", "11:11: pin_idle is a time with its unit"},
		{"30m", "0s", "11:11: pin_idle must be between"},
		{"pin_idle", "pin_idel", `11:1: unknown key "pin_idel"; did you mean "pin_idle"?`},
		{workers, "selector: role=billing", "2:11: a selector needs either port or port_label"},
		{workers, "selector: role=billing,status=up\nport: 80", "2:11: a pool cannot select by status"},
		{sample, "", "a pool file is a mapping"},
	} {
		_, err := parseFile("pool.yaml", []byte(strings.Replace(sample, test.from, test.to, 1)))
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("with %q: %v\nwant %s", test.to, err, test.want)
		}
	}
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want, err := parseFile("clean", []byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	saved := "\uFEFF" + strings.NewReplacer("\n", "  \r\n\r\n", "failover", "Failover", "30m", `"30 m"`, "number: 2", `number: "02"`).Replace(sample)
	if got, err := parseFile("saved", []byte(saved)); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
