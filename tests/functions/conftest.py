import time
from pathlib import Path

import pytest


@pytest.fixture
def gated():
    """Provide a function that runs until the file `go` exists, and then returns its argument."""

    def gated(value):
        print("waiting for", value)
        Path(f"started-{value}").touch()
        while not Path("go").exists():
            time.sleep(0.05)
        return value

    return gated
