"""The `buildkite` source, which runs each CI job in an agent of its own on the cluster."""
