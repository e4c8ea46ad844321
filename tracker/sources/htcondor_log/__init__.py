"""The `htcondor-log` source, which follows a global event log and tracks everyone's jobs."""
