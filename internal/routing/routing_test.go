package routing_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/internal/limits"
	"github.com/muster-fleet/muster/internal/routing"
)

type header http.Header

func (h header) Field(name string, n int) (string, bool) {
	if values := http.Header(h).Values(name); n < len(values) {
		return values[n], true
	}
	return "", false
}

func lastDigits(n uint32) *api.CodeNumber { return &api.CodeNumber{LastDigits: n} }

func issued(name string, number *api.CodeNumber, from ...string) *api.PoolCode {
	return &api.PoolCode{Name: name, From: from, Issuer: api.PoolCode_worker, Number: number}
}

// layoutOf has the given workers, which own the slots in turn.
func layoutOf(workers []uint32, codes ...*api.PoolCode) *api.PoolLayout {
	l := &api.PoolLayout{Revision: 1, Spec: &api.PoolSpec{Name: "p", Codes: codes}}
	for i := range codes {
		l.Salts = append(l.Salts, uint64(i))
	}
	for _, number := range workers {
		l.Workers = append(l.Workers, &api.LayoutWorker{Number: number, Address: fmt.Sprint("worker:", number)})
	}
	for slot := range limits.PoolSlots {
		l.Owners = append(l.Owners, workers[slot%len(workers)])
	}
	return l
}

func tableOf(t interface{ Fatal(...any) }, layout *api.PoolLayout) *routing.Table {
	table := &routing.Table{}
	if err := table.Apply(&api.PoolUpdate{Revision: 1, Settled: 1, Complete: true, Layout: layout}); err != nil {
		t.Fatal(err)
	}
	return table
}

func TestPlaces(t *testing.T) {
	const form, parts = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"
	padding := strings.Repeat("x", limits.SearchedBodyBytes)
	for _, test := range []struct {
		from, target, header, body string
		// worker is 0 if there is no code.
		worker uint32
		err    error
	}{
		{from: "header:X-Txn", header: "x-txn: 17 ", worker: 7},
		{from: "query:code", target: "/?a=1&co%64e=1%37&code=12", worker: 7},
		{from: "query:code", target: "/?xcode=12&code="},
		{from: "cookie:id", header: `Cookie: xid=12; id="17"`, worker: 7},
		{from: "path:2", target: "/orders/1%37/12", worker: 7},
		{from: "path:3", target: "/orders/17"},
		{from: "form:code", header: "Content-Type: " + form + "; charset=utf-8", body: "a=b&code=17+", worker: 7},
		{from: "form:code", header: "Content-Type: text/plain", body: "code=17"},
		{from: "form:code", header: "Content-Type: " + parts, body: "--b\r\nContent-Disposition: form-data; name=\"code\"\r\n\r\n17\r\n--b--\r\n", worker: 7},
		{from: "json:serial", body: "\uFEFF\n {\"x\": {\"serial\": 12}, \"serial\": 12345678901234567897}", worker: 7},
		{from: "json:a.1.b", body: `{"a": [{"b": "12"}, {"b": "1\u0037"}]}`, worker: 7},
		{from: "json:serial", body: `{"serial": null}`},
		{from: "xml:Order/id", body: `<?xml version="1.0" encoding="GBK"?><s:Body><id>12</id><s:Order><id> 17 </id></s:Order></s:Body>`, worker: 7},
		{from: "xml:Order/@id", body: `<Order id="17"/>`, worker: 7},
		{from: "json:serial", body: `{"serial": 17, "x": "` + padding + `"}`, worker: 7},
		{from: "json:serial", body: padding + padding},
		// A code is never read from half of its digits.
		{from: "json:serial", body: `{"x": "` + padding[21:] + `", "serial": 12345677}`, err: routing.ErrBodyTooLarge},
		{from: "json:serial", body: `{"x": "` + padding[22:] + `", "serial": "12345677"}`, err: routing.ErrBodyTooLarge},
		{from: "form:code", header: "Content-Type: " + form, body: "x=" + padding[9:] + "&code=12345677", err: routing.ErrBodyTooLarge},
	} {
		table := tableOf(t, layoutOf([]uint32{2, 7}, issued("c", lastDigits(1), test.from)))
		fields := http.Header{}
		if name, value, ok := strings.Cut(test.header, ": "); ok {
			fields.Add(name, value)
		}
		request := &routing.Request{Header: header(fields)}
		request.Path, request.Query, _ = strings.Cut(test.target, "?")
		if _, err := table.Layout().ReadBody(request, iotest.OneByteReader(strings.NewReader(test.body)), nil, false); err != nil {
			t.Fatal(err)
		}
		var (
			codes routing.Codes
			got   uint32
		)
		err := table.Layout().Find(&codes, request)
		if d, _ := table.Decide(&codes, false); !codes.Empty() && d.Worker != nil {
			got = d.Number
		}
		if got != test.worker || codes.Empty() != (got == 0) || !errors.Is(err, test.err) {
			t.Errorf("%s in %s %s %.60s: worker %d, %v; want %d, %v", test.from, test.target, test.header, test.body, got, err, test.worker, test.err)
		}
	}
}

func TestPriorityAndRiders(t *testing.T) {
	confirm := issued("confirm", lastDigits(1))
	confirm.Match = "^1065"
	table := tableOf(t, layoutOf([]uint32{0, 1}, issued("link", lastDigits(1)), confirm, &api.PoolCode{Name: "request", Number: lastDigits(1)}))
	for given, want := range map[string]string{
		"confirm=10650 link=71":   "worker 1",
		"confirm=10651":           "worker 1",
		"confirm=20651 request=4": "worker 0",
		"request=5 link=71":       "worker 1",
		"request=4 link=71":       "ride to 1",
		"link=77":                 "inherit",
		"link=7x":                 "inherit",
	} {
		var values []routing.Value
		for pair := range strings.FieldsSeq(given) {
			name, value, _ := strings.Cut(pair, "=")
			values = append(values, routing.Value{Name: name, Value: value})
		}
		var codes routing.Codes
		if err := table.Layout().Take(&codes, values); err != nil {
			t.Fatal(err)
		}
		d, err := table.Decide(&codes, false)
		got := fmt.Sprint(d.Claim.GetKind(), " to ", d.Claim.GetWorker())
		if d.Worker != nil {
			got = fmt.Sprint("worker ", d.Number)
		}
		if err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%s: %s, %v; want %s", given, got, err, want)
		}
	}
	if err := table.Layout().Take(new(routing.Codes), []routing.Value{{Name: "lnik", Value: "1"}}); err == nil {
		t.Error("a misspelled name was taken for no code")
	}
}

func TestMintedCodesAreUniqueAndNameTheirWorker(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Uint32Range(1, 3).Draw(t, "size")
		code := issued("c", rapid.SampledFrom([]*api.CodeNumber{
			lastDigits(size), {FirstDigits: size}, {Bits: &api.CodeBits{Offset: rapid.Uint32Range(0, 6).Draw(t, "offset"), Width: size}},
		}).Draw(t, "number"))
		code.Format = api.PoolCode_Format(rapid.IntRange(0, 1).Draw(t, "format"))
		highest, _ := routing.HighestWorker(code)
		worker, digits, prefix := rapid.Uint32Range(0, highest).Draw(t, "worker"), rapid.IntRange(4, limits.MintedDigits).Draw(t, "digits"), ""
		if code.Number.FirstDigits == 0 && digits > 7 {
			prefix = rapid.SampledFrom([]string{"", "1065", "007"}).Draw(t, "prefix")
		}
		minter, err := routing.NewMinter(code, worker, digits, prefix)
		if err != nil {
			t.Fatal(err)
		}
		layout, seen := tableOf(t, layoutOf([]uint32{worker}, code)).Layout(), map[string]bool{}
		for range 20 {
			minted, err := minter.Mint()
			if errors.Is(err, routing.ErrExhausted) && len(seen) >= 9 {
				return
			}
			e, _ := layout.Explain(minted, func(uint64) (routing.Pin, bool) { return 0, false })
			if err != nil || seen[minted] || len(minted) != digits || !strings.HasPrefix(minted, prefix) || e.GetRule() != api.CodeExplanation_number {
				t.Fatalf("minted %q, %v, of which: %s", minted, err, e.GetReason())
			}
			seen[minted] = true
		}
	})
}

func TestMinterUsesEveryCodeOnceInNoOrder(t *testing.T) {
	minter, err := routing.NewMinter(issued("c", lastDigits(1)), 3, 8, "1065")
	if err != nil {
		t.Fatal(err)
	}
	seen, rises, last := map[string]bool{}, 0, ""
	for {
		code, err := minter.Mint()
		if errors.Is(err, routing.ErrExhausted) {
			break
		}
		if seen[code] || err != nil {
			t.Fatalf("minted %q, %v", code, err)
		}
		if code > last {
			rises++
		}
		seen[code], last = true, code
	}
	// In a random order, half rise, give or take nine.
	if len(seen) != 1000 || rises < 400 || rises > 600 {
		t.Errorf("%d codes, of which %d were above the one before", len(seen), rises)
	}
}

// billing has the codes of docs/dispatch.md, and pins for the first of txn-0, txn-1 and so on.
func billing(t testing.TB, pins int) *routing.Table {
	confirm := issued("confirm", lastDigits(1), "query:access_code")
	confirm.Match = "^1065"
	layout := layoutOf([]uint32{1, 2, 3}, issued("bundle", lastDigits(1), "json:bundle_serial"), issued("link", lastDigits(1), "header:X-Link-Id"),
		confirm, &api.PoolCode{Name: "request", From: []string{"header:X-Txn"}})
	table := tableOf(t, layout)
	update := &api.PoolUpdate{Revision: 2, Complete: true, Needs: make([]uint64, pins)}
	for i := range pins {
		_, _ = table.Layout().Explain(fmt.Sprint("request=txn-", i), func(key uint64) (routing.Pin, bool) {
			update.Keys, update.Pins = append(update.Keys, key), append(update.Pins, uint32(routing.PinTo(2)))
			return 0, false
		})
	}
	if err := table.Apply(update); err != nil {
		t.Fatal(err)
	}
	return table
}

func route(t testing.TB, table *routing.Table, values ...routing.Value) {
	var codes routing.Codes
	_ = table.Layout().Take(&codes, values)
	if d, err := table.Decide(&codes, false); err != nil || d.Worker == nil {
		t.Fatal("no route")
	}
}

func TestRoutingDoesNotAllocate(t *testing.T) {
	table := billing(t, 10)
	request := &routing.Request{Path: "/confirm", Query: "a=b&access_code=10654411", Body: `{"bundle_serial": "8812"}`, Header: header{"X-Link-Id": {"71"}}}
	var flight routing.Flight
	if allocations := testing.AllocsPerRun(100, func() {
		route(t, table)
		route(t, table, routing.Value{Name: "request", Value: "txn-3"})
		route(t, table, routing.Value{Name: "request", Value: "txn-33"})
		_ = table.Layout().Find(&flight.Codes, request)
		d, _ := table.Decide(&flight.Codes, false)
		table.Begin(&flight, d.Worker)
		table.End(&flight)
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkRoute(b *testing.B) {
	for _, test := range []struct {
		name, code, format string
		pins, values       int
	}{
		{"worker-issued", "confirm", "1065%04d2", 0, 1 << 12},
		{"slot", "request", "7c9e6679-7425-40de-944b-%012d", 0, 1 << 12},
		{"4096 pins of a million", "request", "txn-%d", 1_000_000, 1 << 12},
		{"all of a million pins", "request", "txn-%d", 1_000_000, 1_000_000},
	} {
		b.Run(test.name, func(b *testing.B) {
			table, values := billing(b, test.pins), make([]string, test.values)
			for i := range values {
				values[i] = fmt.Sprintf(test.format, i)
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if i == len(values) {
					i = 0
				}
				route(b, table, routing.Value{Name: test.code, Value: values[i]})
			}
		})
	}
}
