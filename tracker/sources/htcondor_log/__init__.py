"""The `htcondor-log` source follows a global event log, and tracks the jobs of all users."""
