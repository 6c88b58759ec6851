package fsm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster-fleet/muster/api"
	"github.com/muster-fleet/muster/api/statepb"
	"github.com/muster-fleet/muster/fsm"
	"github.com/muster-fleet/muster/internal/limits"
)

func init() {
	directives["alerts"] = func(s *scenario, _ string) {
		alerts := s.state.Alerts
		for mute := range alerts.Mutes() {
			s.print("mute %s %s %v until %s", mute.Run, mute.Step, mute.Hosts, time.Unix(0, mute.WallExpires).UTC().Format(time.TimeOnly))
		}
		for receiver := range alerts.Receivers() {
			for _, notice := range alerts.Notices(receiver.Name) {
				s.print("notice %s %s %s delivered=%v", notice.Receiver, notice.Alert.Name, notice.Alert.Host, notice.Delivered)
			}
		}
	}
}

func TestOldTemplateVersionsGoWithTheirFiles(t *testing.T) {
	state := fsm.New()
	for i := range limits.TemplateVersions + 2 {
		w := &api.Workflow{Name: "w", Source: fmt.Sprint(i + 1), Files: []*api.WorkflowFile{{Sha256: fmt.Sprint(i + 1)}}}
		put := &statepb.TemplateCommand{Op: &statepb.TemplateCommand_Put{Put: &statepb.Template{Workflow: w}}}
		applyAt(t, state, time.Second, &statepb.Command{Op: &statepb.Command_Template{Template: put}})
	}
	if _, err := state.Templates.Get("w", 2); !api.HasCode(err, api.Error_not_found) {
		t.Errorf("version 2: %v", err)
	}
	if w, err := state.Templates.Get("w", 3); err != nil || w.Source != "3" {
		t.Errorf("version 3: %v, %v", w, err)
	}
	if files := state.Templates.Files(); len(files) != limits.TemplateVersions || files[0].Sha256 != "3" {
		t.Errorf("files kept: %v", files)
	}
}
