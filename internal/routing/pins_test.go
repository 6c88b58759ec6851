package routing

import (
	"math/rand/v2"
	"testing"
)

func TestPinSetIsAMap(t *testing.T) {
	random, set, model := rand.New(rand.NewPCG(1, 0)), newPinSet(0), map[uint64]Pin{}
	for step := range 200_000 {
		// It fills and empties by turns.
		if key := random.Uint64N(2000); random.IntN(100) < []int{90, 1}[step/20_000%2] {
			set.set(key, Pin(step))
			model[key] = Pin(step)
		} else {
			set.remove(key)
			delete(model, key)
		}
		key := random.Uint64N(2000)
		if want, there := model[key]; set.find(key).taken != there || set.find(key).pin != want || set.count != len(model) {
			t.Fatalf("step %d: %d is %+v, of %d; want %v, of %d", step, key, *set.find(key), set.count, want, len(model))
		}
	}
}
