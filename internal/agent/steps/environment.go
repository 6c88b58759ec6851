package steps

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/workflow/plantext"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// locate settles as whom and where the step runs.
func (t *task) locate() error {
	user, badUser := t.values.Render(t.word.GetSpec().GetUser())
	dir, badDir := t.values.Render(t.word.GetSpec().GetDir())
	if err := errors.Join(badUser, badDir); err != nil {
		return err
	}
	t.dir = resolve(t.config.WorkDir, dir)
	if info, err := os.Stat(t.dir); err != nil {
		return fmt.Errorf("the step's folder cannot be used: %w", err)
	} else if !info.IsDir() {
		return fmt.Errorf("the step's folder %s is a file", t.dir)
	}
	if user == "" {
		return nil
	}
	account, err := findAccount(user)
	switch {
	case err != nil:
		return err
	case account.uid == os.Geteuid():
	case os.Geteuid() != 0:
		return fmt.Errorf("cannot run as %s: the agent does not run as root", user)
	default:
		t.account = account
	}
	return nil
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// environment builds the step's variables. The agent's own settings never reach a step,
// and another user gets little of the agent's environment at all.
func (t *task) environment() (environment []string, err error) {
	spec := t.word.GetSpec()
	variables := map[string]string{"PATH": defaultPath}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		general := name == "PATH" || name == "LANG" || name == "TZ"
		if general || t.account == nil && !strings.HasPrefix(name, "MUSTER_") && name != "NOTIFY_SOCKET" {
			variables[name] = value
		}
	}
	if a := t.account; a != nil {
		variables["USER"], variables["LOGNAME"], variables["HOME"] = a.name, a.name, a.home
	}
	variables["PWD"] = t.dir
	variables["MUSTER_HOST"] = t.config.Host
	variables["MUSTER_RUN"] = t.attempt.run.id
	variables["MUSTER_STEP"] = spec.GetId()
	variables["MUSTER_ATTEMPT"] = strconv.Itoa(int(t.word.GetAttempt()))
	variables["MUSTER_PROGRESS"] = t.ProgressFile
	if spec.Item != nil {
		variables["MUSTER_ITEM"] = spec.GetItem()
	}
	for _, param := range t.word.GetScope().GetParams() {
		if variables[plantext.ParamVariable(param.GetName())], err = t.values.Render(param.GetValue()); err != nil {
			return nil, err
		}
	}
	for _, variable := range spec.GetEnv() {
		if variables[variable.GetName()], err = t.values.Render(variable.GetValue()); err != nil {
			return nil, err
		}
	}
	for name, value := range variables {
		environment = append(environment, name+"="+value)
	}
	return environment, nil
}

// secretTexts lists what to mask: each secret, and each line of one that has several or that
// has spaces round it, since programs print those apart. Lines such as "}" are left alone.
func secretTexts(secrets map[string]string) []string {
	const shortestLine = 4
	var texts []string
	for _, secret := range secrets {
		texts = append(texts, strings.TrimSpace(secret))
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) >= shortestLine {
				texts = append(texts, line)
			}
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}
