package api

// CheckHealthy returns an error with the code unavailable unless the cluster has at least the given
// number of servers, all that it has are healthy, and one leads.
func (s *Status) CheckHealthy(servers int) error {
	if len(s.GetServers()) < servers {
		return Errorf(Error_unavailable, "%d of %d servers have joined", len(s.GetServers()), servers)
	}
	for _, server := range s.GetServers() {
		if !server.Healthy {
			return Errorf(Error_unavailable, "the server %s is not healthy", server.Name)
		}
	}
	// Servers without a leader can all answer, and all be in the same term.
	if s.GetLeader() == "" {
		return Errorf(Error_unavailable, "the cluster has no leader")
	}
	return nil
}
