package steps

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// An account is a user of the host. The nil account is the agent's own.
type account struct {
	name, home string
	uid, gid   int
	groups     []uint32
}

func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 31)
	return int(n), err == nil
}

// findAccount takes a name or a number. A number needs no entry in /etc/passwd.
func findAccount(name string) (*account, error) {
	lookup := user.Lookup
	id, numeric := number(name)
	if numeric {
		lookup = user.LookupId
	}
	found, err := lookup(name)
	if err != nil && numeric {
		return &account{name: name, home: "/", uid: id, gid: id}, nil
	} else if err != nil {
		return nil, fmt.Errorf("no user %s in /etc/passwd; create it, or give its number", name)
	}
	a := &account{name: found.Username, home: found.HomeDir}
	uid, goodUID := number(found.Uid)
	gid, goodGID := number(found.Gid)
	groups, err := found.GroupIds()
	if err != nil || !goodUID || !goodGID {
		return nil, fmt.Errorf("cannot read the ids of user %s from /etc/passwd and /etc/group", name)
	}
	a.uid, a.gid = uid, gid
	for _, group := range groups {
		if id, ok := number(group); ok {
			a.groups = append(a.groups, uint32(id))
		}
	}
	return a, nil
}

// findGroup takes a name or a number.
func findGroup(name string) (int, error) {
	id := name
	if found, err := user.LookupGroup(name); err == nil {
		id = found.Gid
	}
	gid, ok := number(id)
	if !ok {
		return 0, fmt.Errorf("no group %s in /etc/group; create it, or give its number", name)
	}
	return gid, nil
}

func (a *account) credential() *syscall.Credential {
	if a == nil {
		return nil
	}
	return &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid), Groups: a.groups}
}

// give makes the account the owner of a file that the agent has made.
func (a *account) give(path string) error {
	if a == nil {
		return nil
	}
	return os.Lchown(path, a.uid, a.gid)
}
