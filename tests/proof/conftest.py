import itertools
from contextlib import closing, contextmanager

import pytest

from tests.support.world import Webhook, World


@pytest.fixture
def new_world(tmp_path, sqlite_template, caplog):
    numbers = itertools.count()

    @contextmanager
    def new_world():
        with (
            pytest.MonkeyPatch.context() as patch,
            closing(World(tmp_path / str(next(numbers)), sqlite_template, webhook, patch)) as world,
        ):
            yield world

    with Webhook() as webhook:
        yield new_world
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
