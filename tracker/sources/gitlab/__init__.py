"""The `gitlab` source runs each job of a pipeline on the cluster, in a runner of its own."""
