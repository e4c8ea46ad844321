"""This package is the only way in which a cluster's code reaches the cluster's machine."""
