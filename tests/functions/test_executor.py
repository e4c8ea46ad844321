"""The executor keeps the contract of `concurrent.futures`, here on the local scheduler."""

import asyncio
import concurrent.futures as futures
import os
import sys
import threading
import traceback
from contextlib import ExitStack
from operator import add, neg

import pytest

import tracker
from tests.support.site import eventually
from tracker import CallError, InputError, TrackerError
from tracker.daemon import waiting
from tracker.daemon.pool import WorkerPool
from tracker.functions import call_files, results
from tracker.store.database import DatabaseError


def test_the_module_gives_an_executor_for_wait_as_completed_and_asyncio(site, monkeypatch):
    monkeypatch.setenv("TRACKER_CONFIG", str(site.config))

    async def in_a_loop(pool):
        return await asyncio.get_running_loop().run_in_executor(pool, neg, 7)

    with tracker.executor(cluster="here", time="5m", memory="2G") as pool:
        assert isinstance(pool, futures.Executor)
        call = pool.submit(lambda a, *, fn: a * fn, 2, fn=3)
        mapped = pool.map(add, [1, 2, 3], iter([10, 20, 30, 40]), chunksize=2)
        assert asyncio.run(in_a_loop(pool)) == -7
        assert {it.result() for it in futures.as_completed(mapped.futures)} == {11, 22, 33}
        assert futures.wait([call]).done == {call}
        assert list(pool.map(neg, [])) == []
    assert (call.result(), call.job.state, call.job.name) == (6, "finished", "lambda")
    assert list(mapped) == [11, 22, 33]
    assert [(it.job.array_id, it.job.array_index) for it in mapped.futures] == [(2, 0)] * 2 + [
        (2, 1)
    ]
    assert [tracker.future(job).result() for job in (1, 2, 3)] == [6, [11, 22], [33]]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(neg, 1)


def test_futures_name_their_jobs_and_a_maps_results_are_never_taken_for_ids(site):
    with tracker.Tracker.open(site.config) as api:
        other = api.submit(command="true", cluster="here", hold=True)
        pool = api.executor(cluster="here")
        mapped = pool.map(abs, [other.id] * 3, chunksize=2, timeout="5m")
        merge = api.executor(cluster="here", after_ok=mapped).submit(neg, 1)
        (row,) = api.submit_many([{"command": "true", "after_ok": merge}], cluster="here")
        assert [job.id for job in api.wait(mapped, timeout=60)] == [2, 3]
        assert api.wait(row, timeout=60).state == api.get(merge).state == "finished"
        assert list(mapped) == [other.id] * 3
        with pytest.warns(UserWarning, match="Left as finished: jobs 2-3. .* finished=True"):
            assert api.rerun(mapped) == []
        api.cancel(other)


def test_each_call_of_a_chunk_has_its_own_outcome(site):
    class FussyError(OSError):
        def __init__(self, path, tries):
            super().__init__(f"{path} after {tries} tries")
            self.tries = tries

    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    def throw(error):
        raise error

    def crash():
        print("my last words")
        os.kill(os.getpid(), 11)

    steps = [
        lambda: "before",
        lambda: throw(FussyError("a.txt", 3)),
        lambda: throw(SystemExit(0)),
        lambda: [b"x" * 2**17, threading.Lock()],
        lambda: throw(ValueError(threading.Lock())),
        Unloadable,
        lambda: "after",
        crash,
        lambda: "never",
    ]
    with site.api.executor() as pool:
        mapped = pool.map(lambda step: step(), steps, chunksize=100)
        vanished = pool.submit(os._exit, 0)
    before, fussy, *problems, after, crashed, never = mapped.futures
    assert (before.result(), after.result()) == ("before", "after")
    error = fussy.exception()
    assert (type(error), str(error), error.tries) == (FussyError, "a.txt after 3 tries", 3)
    assert f'{__file__}", line' in "".join(traceback.format_exception(error))
    assert "raise error" in str(error.__cause__)
    for future, words in {
        problems[0]: r"called sys.exit\(0\)",
        problems[1]: "result cannot be pickled: .*lock",
        problems[2]: "(?s)exception that cannot be pickled.*ValueError",
        problems[3]: "result cannot be unpickled here: .*not a number",
        crashed: r"(?s)job 1 failed \(signal\).*my last words.*in crash",
        never: r"job 1 failed \(signal\)",
        vanished: "job 2 finished, but left no complete result",
    }.items():
        with pytest.raises(CallError, match=words) as raised:
            future.result()
        assert raised.value.job == future.job
    assert next(mapped) == "before"
    with pytest.raises(FussyError):
        next(mapped)


def test_a_call_that_raises_fails_its_job_which_is_then_retried(site):
    def second_time():
        open("first", "x").close()  # noqa: PTH123
        raise KeyError("again")

    def lucky():
        try:
            second_time()
        except FileExistsError:
            return "lucky"

    site.configure(here={"scheduler": "local", "retry_delay": "0s"})
    with site.api.executor(retries=1, retry_on="exit_code") as pool:
        retried, failed = pool.submit(lucky), pool.submit(divmod, 1, 0)
    assert (retried.result(), retried.job.attempt) == ("lucky", 2)
    assert site.end(failed.job) == ("failed", "exit_code", 1)
    assert "ZeroDivisionError" in site.api.logs(failed.job)


def test_cancels_reach_the_scheduler_and_wake_those_who_wait(site, gated):
    pool = site.api.executor()
    first, second, killed = (pool.submit(gated, n) for n in range(3))
    one, other = pool.map(gated, [3, 4], chunksize=2).futures
    eventually(lambda: all(it.running() for it in (first, second, killed, one)))
    site.until_exists("started-2")
    called = []
    first.add_done_callback(called.append)
    assert first.cancel()
    assert first.cancel()
    assert (futures.wait([first], timeout=0).done, called) == ({first}, [first])
    site.until(first.job, "cancelled")

    assert one.cancel()
    assert site.api.get(one.job).wish is None
    site.api.cancel(killed.job)
    with pytest.raises(CallError, match=r"(?s)job 3 was cancelled \(user\).*waiting for 2"):
        killed.result()
    assert not killed.cancel()

    pool.shutdown(cancel_futures=True)
    assert (second.cancelled(), other.cancelled()) == (True, True)
    assert {job.state for job in site.api.list()} == {"cancelled"}


def test_a_map_that_times_out_cancels_what_has_not_started_unless_it_has_a_key(site):
    for key in (None, "kept"):
        pool = site.api.executor(hold=True, key=key)
        mapped = pool.map(neg, [1, 2], timeout=0)
        with pytest.raises(TimeoutError):
            next(mapped)
        assert [future.cancelled() for future in mapped.futures] == [not key] * 2
        pool.shutdown(cancel_futures=True)


def test_an_interrupt_leaves_the_block_at_once_and_the_jobs_alone(site, gated):
    with pytest.raises(KeyboardInterrupt), site.api.executor() as pool:  # noqa: PT012
        future = pool.submit(gated, 1)
        raise KeyboardInterrupt
    assert not future.done()
    site.write("go", "")
    assert future.result() == 1


def test_no_future_hangs_when_the_wait_cannot_go_on(site, gated, monkeypatch):
    future = site.api.executor().submit(gated, 1)
    site.until_exists("started-1")

    def refuse(*_):
        raise DatabaseError("the disk is gone")

    with monkeypatch.context() as patch:
        patch.setattr(WorkerPool, "tick", lambda _: 1 / 0)
        with pytest.raises(CallError, match="job 1 is no longer followed: ZeroDivisionError"):
            future.result()
        patch.setattr(WorkerPool, "tick", refuse)
        patch.setattr(waiting, "_LONGEST_OUTAGE_SECONDS", 0)
        with pytest.raises(CallError, match=r"the disk is gone.*future\(1\)"):
            site.api.future(1).result()

    with tracker.Tracker.open(site.config) as other:
        pool, future = other.executor(), other.future(1)
    with pytest.raises(CallError, match="the tracker has been closed"):
        future.result(0)
    with pytest.raises(TrackerError, match="closed"):
        pool.submit(neg, 1)
    site.write("go", "")
    assert site.api.future(1).result() == 1


def test_a_job_that_never_runs_names_the_reason(site):
    failed = site.api.submit(command="false")
    with site.api.executor(after_ok=failed) as pool, site.api.executor(python="no-such") as other:
        dependent, without_python = pool.submit(neg, 1), other.submit(neg, 1)
    assert "was cancelled (dependency)" in str(dependent.exception())
    with pytest.raises(CallError, match=r"(?s)exit_code 127.*no-such"):
        without_python.result()
    with pytest.raises(InputError, match="job 1 does not call a function"):
        site.api.future(failed)


def test_a_different_python_on_the_node_is_reported_as_such(site, monkeypatch):
    monkeypatch.setattr(call_files.runner, "python_version", lambda: "cpython 3.2")
    with site.api.executor() as pool:
        mapped = pool.map(neg, [1, 2], chunksize=2)
    for future in mapped.futures:
        with pytest.raises(CallError, match=r"a different Python: .* pickled by cpython 3\.2;"):
            future.result()


def test_large_values_travel_in_blocks(site, monkeypatch):
    monkeypatch.setattr(call_files, "BLOCK", 2**16)
    monkeypatch.setattr(results, "BLOCK", 2**16)
    value = os.urandom(2**20)
    with site.api.executor() as pool:
        assert pool.submit(lambda it: it[::-1], value).result() == value[::-1]


def test_bad_input_is_refused_at_once_and_leaves_nothing(site, monkeypatch):
    monkeypatch.setattr(
        call_files, "BLOCK", 16
    )  # Some files are written before the bad call is met.
    for options, words in (
        ({"memory": "lots"}, "memory"),
        ({"cpu": 2}, "did you mean 'cpus'"),
        ({"array": "0-3"}, "array"),
        ({"cluster": "nowhere"}, "nowhere"),
        ({"python": ""}, "python must be"),
    ):
        with pytest.raises(InputError, match=words):
            site.api.executor(**options)
    lock = threading.Lock()
    with site.api.executor() as pool:
        with pytest.raises(InputError, match="the function lambda cannot be pickled"):
            pool.submit(lambda: lock)
        with pytest.raises(InputError, match="arguments for task 2 cannot be pickled"):
            pool.map(neg, [1, 2, lock])
        with pytest.raises(InputError, match="int cannot be called"):
            pool.submit(3)
        with pytest.raises(ValueError, match="chunksize"):
            pool.map(neg, [1], chunksize=0)
    assert site.api.list() == list(site.state.glob("calls/*")) == []


def test_jobs_do_not_share_an_output_in_silence(site):
    def pool(**options):
        executor = site.api.executor(hold=True, **options)
        closing.callback(executor.shutdown, cancel_futures=True)
        return executor

    with ExitStack() as closing:
        for stream in ("output", "error"):
            with pytest.raises(InputError, match=f"give {stream}= a name with %j"):
                pool(**{stream: "%x-%A.log"}).map(neg, [1, 2])
        fixed, numbered = pool(output="log"), pool(output="%j.log", error=os.devnull)
        fixed.map(neg, [1, 2], chunksize=2)
        with pytest.warns(UserWarning, match="overwrite each other's output"):
            fixed.submit(neg, 1)
        numbered.map(neg, [1, 2])
        numbered.submit(neg, 1)


def test_a_child_that_the_function_forks_records_nothing(site):
    def fork(leave):
        if not (child := os.fork()):
            return leave()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    with site.api.executor() as pool:
        ways = [lambda: sys.exit(7), lambda: "returned", lambda: 1 / 0]
        assert list(pool.map(fork, ways, chunksize=3)) == [7, 0, 1]
