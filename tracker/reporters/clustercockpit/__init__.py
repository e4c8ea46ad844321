"""This package reports to ClusterCockpit, which keeps a record of each run from start to stop."""
