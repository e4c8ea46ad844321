"""This module checks everything that the tracker depends on, and says how to fix each fault.

It changes nothing.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from tracker import config as settings
from tracker.config import Config
from tracker.context import Components, Context, utc_now
from tracker.core.errors import InputError, TrackerError
from tracker.core.request import Request
from tracker.hosts.base import HostDownError, split_advice
from tracker.hosts.operations import Stat
from tracker.intake.create import Intake
from tracker.operations import preview
from tracker.reconfigure import last_good
from tracker.reporters.base import AnyReporter
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.sources.base import FAILURES
from tracker.sources.registry import AnySource, is_only_observed
from tracker.status import progress
from tracker.status.settings import problems as settings_problems
from tracker.store import access, leases, schema, sqlite_location
from tracker.store.database import Database
from tracker.store.prepared_jobs import PreparedJobs
from tracker.system import credentials
from tracker.system.file_processes import require_answer
from tracker.system.files import describe
from tracker.system.shell import CommandError

_MIN_FREE_BYTES = 100 * 2**20
_PASSWORD = re.compile(r":[^/@]+@|password=")


@dataclass(frozen=True, slots=True)
class Finding:
    """A finding is the result of one check, with advice on how to fix a fault or a warning."""

    check: str
    status: Literal["ok", "warning", "fault"]
    detail: str
    fix: str | None = None


def run_checks(config_file: str | None, *, send_test: bool = False) -> Iterator[Finding]:
    """Yield the finding of each check. If the settings are invalid, yield only that fault.

    With `send_test`, each `notify` reporter sends a test message.
    """
    try:
        config = settings.load(config_file)
        components = Components(config).checked()
    except InputError as error:
        yield Finding("settings", "fault", str(error), "edit the file; nothing else can be checked")
        return
    clusters, sources, reporters = components.clusters, components.sources, components.reporters
    yield _check_settings(config)
    yield from _check_old_database(config)
    yield _check_state_folder(config.state_dir)
    yield from _check_database(config, lambda db: Context(config, db, components, utc_now))
    yield from _check_clusters(config, clusters, sources, reporters)
    for name, source in sources.items():
        yield _check_service("source", name, source.check_health)
        yield from _check_samples(config, components, source)
    for name, reporter in reporters.items():
        with closing(reporter):
            is_tested = send_test and reporter.is_for_people
            check = reporter.send_test if is_tested else reporter.check_health
            yield _check_service("reporter", name, check)
    if send_test and not any(reporter.is_for_people for reporter in reporters.values()):
        fix = "`tracker submit --notify end -- true` shows the lines to add"
        yield Finding("test message", "fault", "the settings have no notify reporter", fix)
    if config.web.has_token:
        yield _check_status_page(config)
    yield from _check_secret_files(config)


def _check_settings(config: Config) -> Finding:
    file = config.file
    if file is None:
        return Finding("settings", "ok", f"none; they would be read from {settings.default_file()}")
    has_password = isinstance(config.database, str) and _PASSWORD.search(config.database)
    if has_password and _others_can_read(file) and not os.environ.get("TRACKER_DATABASE"):
        detail = f"others can read the database's password in {file}"
        return Finding("settings", "warning", detail, f"chmod 600 {file}")
    has_url = any(it.get("kind") == "notify" and "url" in it for it in config.reporters.values())
    if has_url and _others_can_read(file):
        detail = f"others can read a notify reporter's URL in {file}"
        return Finding("settings", "warning", detail, f"chmod 600 {file}")
    return Finding("settings", "ok", str(file))


def _check_state_folder(state_dir: Path) -> Finding:
    def fault(problem: str, fix: str) -> Finding:
        return Finding("state folder", "fault", f"{state_dir} {problem}", fix)

    nearest = next(path for path in (state_dir, *state_dir.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return fault("cannot be written to", f"fix {nearest}, or set state_dir")
    if nearest == state_dir and state_dir.stat().st_uid != os.getuid():
        return fault("belongs to another user", "set state_dir to a directory of your own")
    if (free := shutil.disk_usage(nearest).free) < _MIN_FREE_BYTES:
        return fault(
            f"has only {free >> 20} MB free", "make room, for example with `tracker db prune`"
        )
    kind = sqlite_location.network_file_system(state_dir)
    where = f"on {kind}" if kind else "on a local disk, which other nodes may not see"
    return Finding("state folder", "ok", f"{state_dir}, {where}")


def _check_database(config: Config, context_on: Callable[[Database], Context]) -> Iterator[Finding]:
    if isinstance(config.database, Path) and not os.path.lexists(config.database):
        yield Finding("database", "ok", f"{config.database} will be created on first use")
        return
    try:
        with closing(schema.connect(config)) as database:
            found = schema.revisions(database)
            obstacle = access.obstacle(database, needs_migration=found.standing != "current")
            holders, of_progress = {}, []
            if found.standing == "current" and not (obstacle and obstacle.is_fatal):
                with database.read() as connection:
                    holders = leases.holders(connection)
                of_progress = list(check_progress(context_on(database)))
            damage = schema.damage(database)
    except TrackerError as error:
        what = "the file and its disk" if isinstance(config.database, Path) else "the URL and login"
        yield Finding("database", "fault", str(error), f"check {what}")
        return
    fix = {"older": "run `tracker db upgrade`", "newer": "upgrade the tracker"}.get(found.standing)
    detail = f"{database}, schema {found.current or 'not set up yet'} ({found.standing})"
    if kind := database.path and sqlite_location.network_file_system(database.path):
        detail += f", on {kind}, {'for any host' if config.trust_locks else 'for this host only'}"
    if damage:
        yield Finding("database", "fault", f"{database} is damaged: {damage}", "restore a backup")
    elif obstacle and (obstacle.is_fatal or not fix):
        problem = f"{detail}: {obstacle.problem}"
        yield Finding(
            "database", "fault" if obstacle.is_fatal else "warning", problem, obstacle.fix
        )
    else:
        yield Finding("database", "fault" if fix else "ok", detail, fix)
    if daemon := next((holder for holder in holders.values() if holder.role == "daemon"), None):
        yield Finding("daemon", "ok", str(daemon))
    elif found.standing == "current":
        yield Finding("daemon", "warning", "none is running", "run `tracker run --detach`")
    yield from of_progress


def check_progress(context: Context) -> Iterator[Finding]:
    """Yield a fault for each setting and worker that is stuck, and one for all skipped jobs."""
    for problem in settings_problems(context):
        yield Finding("settings", "fault", problem.explanation, problem.next_step)
    for item in progress.stuck_workers(context):
        which = item.service or f"cluster {item.cluster}"
        yield Finding("progress", "fault", f"{which}: {item.explanation}", item.next_step)
    if skipped := list(progress.skipped_jobs(context)):
        first, others = skipped[0], f" (and {len(skipped) - 1} more)" if skipped[1:] else ""
        detail = f"job {first.job_id}{others}: {first.explanation}"
        yield Finding("progress", "fault", detail, "see `tracker stuck`")


def _check_old_database(config: Config) -> Iterator[Finding]:
    """Yield a fault if the settings have been pointed away from a database that is in use."""
    with suppress(TrackerError):  # The check of the database reports that.
        if problem := last_good.left_behind(config):
            yield Finding("settings", "fault", problem.explanation, problem.next_step)


def _check_clusters(
    config: Config,
    clusters: Mapping[str, Cluster],
    sources: Mapping[str, AnySource],
    reporters: Mapping[str, AnyReporter],
) -> Iterator[Finding]:
    for name, cluster in clusters.items():
        check = f"cluster {name}"
        if is_only_observed(cluster, sources):
            yield _check_cluster_without_commands(name, reporters)
            continue
        try:
            cluster.check_installed()
        except InputError as error:
            if name in config.clusters:  # Otherwise the site simply lacks this scheduler.
                problem, _, fix = str(error).partition("; ")
                yield Finding(check, "fault", problem, fix or "install it")
            continue
        except HostDownError as error:
            fix = f"see what `tracker connect {name}` says"
            yield Finding(check, "fault", *split_advice(str(error), name, fix))
            continue
        if cluster.host.is_remote:
            yield _check_remote_host(cluster)
        try:
            facts = cluster.check_health(), cluster.describe_commands()
            yield Finding(check, "ok", "; ".join(filter(None, facts)))
        except InputError as error:
            problem, _, fix = str(error).partition("; ")
            yield Finding(check, "fault", problem, fix)
        except (QueryFailedError, HostDownError) as error:
            where = "on that host" if cluster.host.is_remote else "in this shell"
            fix = f"see whether its commands work {where}; if not, tell the administrators"
            yield Finding(check, "fault", str(error), fix)


def _check_remote_host(cluster: Cluster) -> Finding:
    """Check that the state directory could be made and used. The nearest one that exists tells."""
    check, host, table = f"ssh {cluster.name}", cluster.host, f"clusters.{cluster.name}.ssh"
    try:
        state_dir = host.state_dir
        looks = [Stat(path) for path in (state_dir, *state_dir.parents)]
        outcomes = host.perform(looks)
        nearest = next(str(look.path) for look in looks if outcomes[look])
        test = host.run(["test", "-d", nearest, "-a", "-w", nearest], env={}, cwd="/")
    except (OSError, CommandError) as error:
        problem = describe(error) if isinstance(error, OSError) else str(error)
        return Finding(check, "fault", problem, f"fix that, or set {table}.state_dir")
    if test.status:
        problem = f"{state_dir} cannot be written to"
        return Finding(check, "fault", problem, f"fix {nearest}, or set {table}.state_dir")
    return Finding(check, "ok", f"logged in as {host.user.name}, with files in {state_dir}")


def _check_cluster_without_commands(cluster: str, reporters: Mapping[str, AnyReporter]) -> Finding:
    check, detail = f"cluster {cluster}", "it has no commands here"
    for name, reporter in reporters.items():
        if cluster in reporter.clusters_named() and (needed := reporter.scheduler_needed()):
            problem = f"{detail}, but reporters.{name}.{needed[0]} needs them"
            return Finding(check, "fault", problem, "install them, or remove that setting")
    return Finding(check, "ok", f"{detail}, so only its log is followed")


def _check_service(kind: str, name: str, check_health: Callable[[], str]) -> Finding:
    """Check a source or a reporter. A reporter named `SOURCE/NAME` is set up by that source."""
    owner, belongs_to_source, _ = name.partition("/")
    table = f"[sources.{owner}]" if belongs_to_source else f"[{kind}s.{name.split('#')[0]}]"
    return _run_health_check(f"{kind} {name}", table, check_health)


def _check_samples(config: Config, components: Components, source: AnySource) -> Iterator[Finding]:
    """Check a source's jobs as a submission would, and ask the scheduler about them."""

    def check(request: Request) -> str:
        # The real database may not exist yet, and nothing is read from this one.
        with TemporaryDirectory() as scratch, closing(Database(Path(scratch, "db"))) as database:
            context = Context(config, database, components, utc_now)
            intake = Intake(context, source.name, dry_run=True)
            job = intake.prepare("", request)
        if job.array:
            raise InputError("its scheduler options ask for an array")
        if doubt := preview.doubt(intake, PreparedJobs(job)):
            raise InputError(f"{job.cluster} could not run it just now: {doubt}")
        return f"nothing speaks against it on {job.cluster}"

    for part, request in source.sample_requests().items():
        table = f"[sources.{source.name}]"
        yield _run_health_check(f"source {source.name}, {part}", table, partial(check, request))


def _check_status_page(config: Config) -> Finding:
    def check_health() -> str:
        config.web.token()
        return "its access token can be read"

    return _run_health_check("status page", "[web]", check_health)


def _run_health_check(check: str, table: str, check_health: Callable[[], str]) -> Finding:
    try:
        return Finding(check, "ok", check_health())
    except FAILURES as error:
        return Finding(check, "fault", str(error), f"fix that, or the settings in {table}")


def _check_secret_files(config: Config) -> Iterator[Finding]:
    for file in sorted(credentials.files_in(config.tables_with_secrets)):
        if _others_can_read(Path(file)):
            yield Finding("secrets", "warning", f"others can read {file}", f"chmod 600 {file}")


def _others_can_read(file: Path) -> bool:
    try:
        require_answer(file)
        return file.is_file() and bool(file.stat().st_mode & 0o044)
    except OSError:
        return False
