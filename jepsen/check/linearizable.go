package check

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// searchTimeout bounds the search for an order, for each key.
const searchTimeout = 2 * time.Minute

// Linearizable asks Porcupine whether each key's operations have an order that the model allows.
// Its memory grows with the square of their number, so a workload moves on to new keys as it goes.
func Linearizable(model porcupine.Model, byKey map[string][]porcupine.Operation) Finding {
	finding, count := Finding{Check: "linearizable"}, 0
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		count += len(byKey[key])
		switch result, info := porcupine.CheckOperationsVerbose(model, byKey[key], searchTimeout); result {
		case porcupine.Illegal:
			finding.Verdict, finding.Detail = Invalid, fmt.Sprintf("the operations on %s have no legal order", key)
			var page bytes.Buffer
			if porcupine.Visualize(model, info, &page) == nil {
				finding.Exhibit = page.Bytes()
			}
			return finding
		case porcupine.Unknown:
			finding.Verdict, finding.Detail = Undecided, fmt.Sprintf("no order was found for %s in %v, nor ruled out", key, searchTimeout)
			return finding
		}
	}
	finding.Detail = fmt.Sprintf("%d operations on %d keys", count, len(byKey))
	return finding
}
