package selector

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/limits"
)

// CheckName returns an error unless name can name a host.
func CheckName(name string) error {
	if name == all {
		return errors.New(`a host cannot be named "all", which selects every host`)
	}
	return limits.CheckName("the host name", name)
}

// CheckLabelKey returns an error unless key can name a label.
func CheckLabelKey(key string) error {
	if key == statusKey {
		return errors.New(`a label cannot be named "status", which selects hosts by their status`)
	}
	if !isKey(key) {
		return fmt.Errorf("%.80q is not a label name: use at most %d letters, digits and - _ . / and start with a letter or digit",
			key, limits.HostWordBytes)
	}
	return nil
}

// CheckLabel returns an error unless a selector can spell the label key=value.
func CheckLabel(key, value string) error {
	if err := CheckLabelKey(key); err != nil {
		return err
	}
	unfit := func(r rune) bool { return r == ',' || r == '=' || r == utf8.RuneError || !unicode.IsPrint(r) }
	switch {
	case value == "":
		return fmt.Errorf("label %s has no value", key)
	case len(value) > limits.HostWordBytes:
		return fmt.Errorf("the value of label %s is longer than %d bytes", key, limits.HostWordBytes)
	case strings.ContainsFunc(value, unfit) || value != strings.TrimSpace(value):
		return fmt.Errorf("the value %q of label %s must be printable text with no comma, no = and no space at either end", value, key)
	}
	return nil
}

// CheckLabels applies CheckLabel to a host's labels and bounds their number.
// Which fault it reports, if there are several, is unspecified.
func CheckLabels(labels map[string]string) error {
	if len(labels) > limits.HostLabels {
		return fmt.Errorf("a host can have at most %d labels, not %d", limits.HostLabels, len(labels))
	}
	for key, value := range labels {
		if err := CheckLabel(key, value); err != nil {
			return err
		}
	}
	return nil
}

// ParseLabels reads labels written as key=value, any number to a word if
// commas separate them.
func ParseLabels(words []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, word := range words {
		for pair := range strings.SplitSeq(word, ",") {
			key, value, ok := strings.Cut(pair, "=")
			if !ok {
				return nil, fmt.Errorf("%.80q is not a label: write key=value", pair)
			}
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			if earlier, twice := labels[key]; twice && earlier != value {
				return nil, fmt.Errorf("label %.80q is given twice, as %.80q and %.80q", key, earlier, value)
			}
			labels[key] = value
		}
	}
	return labels, CheckLabels(labels)
}

// FormatLabels returns labels as key=value, sorted.
func FormatLabels(labels map[string]string) []string {
	var pairs []string
	for key, value := range labels {
		pairs = append(pairs, key+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

func isKey(word string) bool {
	for i, r := range word {
		alphanumeric := r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
		if !alphanumeric && (i == 0 || !strings.ContainsRune("-_./", r)) {
			return false
		}
	}
	return word != "" && len(word) <= limits.HostWordBytes
}
