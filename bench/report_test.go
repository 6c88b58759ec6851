package main

import (
	"strings"
	"testing"
)

func TestReportComparesMediansAndOwnsUpToGaps(t *testing.T) {
	b := &bench{}
	speed := b.add(row{name: "speed", unit: "/s", targets: map[string]float64{etcd: 3, zookeeper: 2}})
	gap := b.add(row{name: "gap", unit: "ms", lowerIsBetter: true, targets: map[string]float64{etcd: 25}, atMost: new(5.0)})
	faults := b.add(row{name: "faults", lowerIsBetter: true, atMost: new(0.0)})
	for _, ours := range []float64{100, 900, 250} {
		speed.record(muster, ours)
		speed.record(etcd, 100)
	}
	gap.record(muster, 10)
	gap.record(etcd, 1000)
	faults.record(muster, 1)

	var out strings.Builder
	if err := printRows(&out, b.rows); err != nil {
		t.Fatal(err)
	}
	want := `work Muster: median (range) peer median (range) ratio target
		speed 250 /s (100 to 900) ZooKeeper not measured 2x
		etcd 100 /s (100 to 100) 2.50x 3x MISSED
		gap 10 ms etcd 1000 ms 100.00x 25x met
		limit 5 ms 0.50x 1x MISSED
		faults 1 limit 0 0.50x 1x MISSED`
	if strings.Join(strings.Fields(out.String()), " ") != strings.Join(strings.Fields(want), " ") {
		t.Errorf("got\n%s", out.String())
	}
}
