package yamldoc

import (
	"fmt"
	"strings"
)

// hintChoices is the most alternatives that Hint spells out.
const hintChoices = 30

// Hint ends a message about an unknown word: it names the choice that word
// seems to misspell, or else lists the choices.
func Hint(word string, choices []string) string {
	if best := Suggest(word, choices); best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	if len(choices) == 0 {
		return "there are none"
	}
	if len(choices) > hintChoices {
		return "expected one of " + strings.Join(choices[:hintChoices], ", ") + ", …"
	}
	return "expected one of " + strings.Join(choices, ", ")
}

// Suggest returns the choice that word most likely misspells, or "" if none is close.
func Suggest(word string, choices []string) string {
	word = strings.ToLower(strings.TrimSpace(word))
	best, limit := "", min(1+len(word)/5, 3)
	for _, choice := range choices {
		if max(len(word)-len(choice), len(choice)-len(word)) > limit {
			continue
		}
		if d := editDistance(word, strings.ToLower(choice)); d <= limit {
			best, limit = choice, d-1
		}
	}
	return best
}

// editDistance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func editDistance(a, b string) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, last, row = last, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			change := last[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, last[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
