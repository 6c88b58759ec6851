//go:build shared

package yang

import "testing"

const ietfFolder = "../../../shared/yang"

func TestIETFDocuments(t *testing.T) {
	checkSamples(t, must(Compile(modulesIn(t, ietfFolder))), "ietf.txt")
}
