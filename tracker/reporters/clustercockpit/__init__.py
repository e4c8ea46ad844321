"""ClusterCockpit, which keeps a record of each run, from its start to its stop."""
