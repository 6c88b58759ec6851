package api

// IsNode reports whether the role is a server's or an agent's, not a person's or a program's.
func (r Rule_Role) IsNode() bool { return r == Rule_agent || r == Rule_server }

// Allows reports whether a caller with this role may use a method that needs the given one.
func (r Rule_Role) Allows(needed Rule_Role) bool {
	switch {
	case needed == Rule_dispatcher:
		return r == needed || r.Allows(Rule_operator)
	case r == Rule_dispatcher:
		return Rule_viewer.Allows(needed)
	}
	return needed == Rule_anyone || (needed != Rule_unset && r.IsNode() == needed.IsNode() && r >= needed)
}
