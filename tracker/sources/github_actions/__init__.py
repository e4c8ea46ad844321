"""The `github-actions` source runs each workflow job on the cluster, in a runner of its own."""
