"""The `buildkite` source runs each CI step as a job on the cluster, in an agent of its own."""
