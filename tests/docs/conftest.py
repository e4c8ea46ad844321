import pytest

from tests.support.reader import Reader


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader
