import itertools
import shutil
from contextlib import closing, contextmanager

import pytest

from tests.support.backups import Backup
from tests.support.world import Webhook, World
from tracker.store.database import Database
from tracker.store.tables import LEASES


@pytest.fixture(params=["sqlite", "postgres"])
def world_engine(request):
    return request.param


@pytest.fixture
def empty_database(world_engine, sqlite_template, request):
    """Provide a function that returns the setting for a database with a schema and no jobs."""
    if world_engine == "sqlite":
        yield lambda folder: shutil.copy(sqlite_template, folder)
        return
    url = request.getfixturevalue("postgres_url")
    with closing(Database(url)) as database:
        empty = Backup(database)

        def emptied(folder):
            """Empty the one database, since creating another for each world takes too long."""
            empty.restore(database)
            with database.engine.begin() as connection:
                connection.execute(LEASES.delete())
            return url

        yield emptied


@pytest.fixture
def new_world(tmp_path, empty_database, lasting_leases, caplog):
    numbers = itertools.count()

    @contextmanager
    def new_world():
        with (
            pytest.MonkeyPatch.context() as patch,
            closing(World(tmp_path / str(next(numbers)), empty_database, webhook, patch)) as world,
        ):
            yield world

    with Webhook() as webhook:
        yield new_world
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


@pytest.fixture
def sweep(new_world, is_long):
    def sweep(play, first, step):
        """Play a scenario once whole, and then once for each point of death. Return all points."""
        with new_world() as world:
            play(world)
        points = world.points
        chosen = [n for n, name in enumerate(points) if is_long or name.startswith("after")]
        assert chosen[first::step]
        for number in chosen[first::step]:
            with new_world() as world:
                world.dies_at = number
                try:
                    play(world)
                except AssertionError as error:
                    error.add_note(f"It died at point {number}, {points[number]}.")
                    raise
                assert world.deaths == 1
        return points

    return sweep
