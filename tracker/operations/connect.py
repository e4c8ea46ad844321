"""Logs in to a cluster's remote host for a person, or ends that connection."""

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.hosts.ssh.host import SshHost
from tracker.schedulers import registry
from tracker.store import components
from tracker.store.components import Health


def connect(context: Context, cluster: str | None) -> str:
    """Log in on the terminal, tell the workers to go on, and return what happened."""
    name, host = _remote(context, cluster)
    is_new = host.master.log_in_on_terminal()
    account = host.check()
    with context.database.write() as connection:
        # Every cluster on that host shares the connection, and what its last poll said is past.
        sharing = [other for other in context.clusters if host.shares_with(context.host_of(other))]
        for other in sharing:
            if components.health_of(connection, other).unreachable:
                components.set_health(connection, other, Health())
        components.wake(connection, sharing)
    return f"{'Connected' if is_new else 'Already connected'} to {name}, as {account}."


def close(context: Context, cluster: str | None) -> str:
    """End the connection, and return what happened."""
    name, host = _remote(context, cluster)
    if host.master.close():
        return f"Closed the connection to {name}. Its jobs carry on."
    return f"There is no connection to {name}."


def _remote(context: Context, name: str | None) -> tuple[str, SshHost]:
    """Return the named cluster's host, or else the only remote one, or else the default."""
    remote = [cluster.name for cluster in context.clusters.values() if cluster.host.is_remote]
    if not (name or remote):
        raise InputError("no cluster is reached over SSH; give one a [clusters.NAME.ssh] table")
    if not (name or context.config.default_cluster in remote):
        if remote[1:]:
            raise InputError(f"name the cluster to connect to: {', '.join(remote)}")
        name = remote[0]
    cluster = registry.choose(context.config, context.clusters, name)
    if not isinstance(cluster.host, SshHost):
        table = f"[clusters.{cluster.name}.ssh]"
        raise InputError(f"{cluster.name} is not reached over SSH, since it has no {table} table")
    return cluster.name, cluster.host
