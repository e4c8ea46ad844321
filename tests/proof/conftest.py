import itertools
from contextlib import closing, contextmanager

import pytest

from tests.support.site import Site
from tests.support.world import Webhook, World


@pytest.fixture
def new_world(tmp_path, caplog):
    empty = tmp_path / "empty.db"
    site = Site(tmp_path, empty)
    site.configure()
    site.api.close()
    numbers = itertools.count()

    @contextmanager
    def new_world():
        with (
            pytest.MonkeyPatch.context() as patch,
            closing(World(tmp_path / str(next(numbers)), empty, webhook, patch)) as world,
        ):
            yield world

    with Webhook() as webhook:
        yield new_world
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
