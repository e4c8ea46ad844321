"""This package runs a CI service's jobs on a cluster, with a single-use runner in each batch job.

A runner may take any CI job that has its label. So a batch job stands for a runner, and is bound to
a CI job only once it has taken one. `service.CiService` is what each CI service has to provide.
"""
