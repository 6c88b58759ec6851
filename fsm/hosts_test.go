package fsm_test

import (
	"strings"

	"github.com/muster-fleet/muster/fsm/host"
	"github.com/muster-fleet/muster/internal/selector"
)

func init() {
	directives["hosts"] = func(s *scenario, text string) {
		selected, err := s.state.Hosts.Select(text)
		if err != nil {
			s.print("%v", err)
		}
		for _, record := range selected {
			s.print("%s %s [%s] maintenance=%v", record.Name, record.Status, strings.Join(selector.FormatLabels(host.Labels(record)), ","), record.Maintenance)
		}
	}
}
