"""In Jupyter's kernel an event loop is running, and an interrupt goes to the process group."""

import os
import sys

import pytest
from jupyter_client.manager import KernelManager

from tests.support.site import eventually

WAITS = (
    "tracker.wait(job)",
    "for _ in tracker.as_completed([job]): pass",
    "tracker.run_until_idle()",
)


@pytest.fixture
def kernel(site):
    manager = KernelManager(transport="ipc", ip="kernel", connection_file="kernel.json")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env=os.environ | site.env | {"IPYTHONDIR": str(site.folder / "ipython")})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.sqlite
def test_an_interrupt_ends_a_wait_and_leaves_the_job_and_the_tracker_alone(site, kernel):
    manager, client = kernel

    def error_of(request):
        while (reply := client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            pass
        return reply["content"].get("ename")

    def run(cell):
        return client.execute(cell, stop_on_error=False)

    setup = run(
        "import asyncio; from tracker import Tracker; asyncio.get_running_loop()\n"
        "tracker = Tracker.open()\n"
        "job = tracker.submit(command='until [ -e go ]; do sleep 0.1; done; echo hi')"
    )
    assert error_of(setup) is None
    for cell in WAITS:
        waiting = run(cell)
        eventually(lambda: site.api.status()["commands"] and site.api.get(1).state == "running")
        manager.interrupt_kernel()
        assert error_of(waiting) == "KeyboardInterrupt"
        assert site.api.status()["commands"] == []

    site.write("go", "")
    ending = run(
        "job = await asyncio.to_thread(tracker.wait, job)\n"
        "assert (job.state, job.attempt, tracker.logs(job)) == ('finished', 1, 'hi\\n')"
    )
    assert error_of(ending) is None
