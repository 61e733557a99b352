import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from estimix.parallel import batch, local, progress
from estimix.parallel.runner import Streams, run_tasks
from estimix.parallel.threads import resolve_threads

SETTING = "as imported"


def setting():
    return SETTING


def on_two_processes(task, marker, count=400):
    """Runs tasks locally, with the caller dawdling until a helper has joined in."""
    caller = os.getpid()

    def slowed(number):
        if os.getpid() != caller:
            marker.touch()
        elif not marker.exists():
            time.sleep(0.1)
        return os.getpid(), task(number)

    return zip(*run_tasks(slowed, count, threads=2, progress=False), strict=True)


def test_helpers_share_the_work_and_change_no_value(tmp_path):
    streams = Streams(0)
    processes, values = on_two_processes(lambda number: streams(number).random(), tmp_path / "helped")
    assert len(set(processes)) == 2
    assert list(values) == [Streams(0)(number).random() for number in range(400)]
    assert len(set(values)) == 400


def test_every_task_has_one_core(tmp_path):
    def cores(number):
        return max(
            resolve_threads(None),
            *(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"),
        )

    with threadpool_limits(2):
        assert set(list(on_two_processes(cores, tmp_path / "helped", 150))[1]) == {1}


def test_helpers_see_the_users_module_as_it_is_now(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SETTING", "changed")
    processes, values = on_two_processes(lambda number: setting(), tmp_path / "helped")
    assert len(set(processes)) == 2 and set(values) == {"changed"}


def test_the_caller_takes_over_from_a_helper_that_dies(tmp_path):
    caller = os.getpid()
    _, values = on_two_processes(
        lambda number: number if os.getpid() == caller else os._exit(1), tmp_path / "died"
    )
    assert (tmp_path / "died").exists() and values == tuple(range(400))


def test_work_that_cannot_be_pickled_runs_here_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(local, "START_SECONDS", 0)
    lock = threading.Lock()
    assert run_tasks(lambda number: time.sleep(0.02) or lock.locked(), 10, threads=2) == [False] * 10
    assert "pickle" in caplog.text


def test_an_executor_gets_batches_and_is_left_running():
    class Counting(ThreadPoolExecutor):
        submitted = 0

        def submit(self, *arguments):
            self.submitted += 1
            return super().submit(*arguments)

    lock = threading.Lock()
    with Counting(2) as pool:
        assert run_tasks(lambda number: number + lock.locked(), 1000, executor=pool) == list(range(1000))
        assert pool.submitted == 63
        assert run_tasks(str, 5, executor=pool, batch_size=5) == list("01234")
        assert pool.submitted == 64


def test_lambdas_go_to_a_standard_process_pool_and_back():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        made = run_tasks(lambda number: lambda: number, 4, executor=pool)
        assert [function() for function in made] == [0, 1, 2, 3]
        with pytest.raises(ZeroDivisionError):
            run_tasks(lambda number: 1 / number, 4, executor=pool)


class Logged:
    """Stands for a task's data, and logs each arrival in a process."""

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.log, "a") as file:
            print(os.getpid(), file=file)


def test_the_data_is_not_sent_with_every_batch(tmp_path):
    data = Logged(tmp_path / "arrivals")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for run in 1, 2:
            assert run_tasks(lambda number: data and number, 50, executor=pool, batch_size=1) == [*range(50)]
            assert len(data.log.read_text().split()) == run


def test_a_run_ends_though_workers_never_keep_the_task():
    class Forgetful(ThreadPoolExecutor):
        def submit(self, function, order):
            return super().submit(
                lambda: batch._received.clear() or function(pickle.loads(pickle.dumps(order)))
            )

    with Forgetful(1) as pool:
        assert run_tasks(str, 6, executor=pool, batch_size=2) == list("012345")


class Losing(ThreadPoolExecutor):
    """Fails the first submissions of the batch with task 3."""

    def __init__(self, losses):
        super().__init__(1)
        self.losses = losses

    def submit(self, function, order):
        if 3 not in order.numbers or not self.losses:
            return super().submit(function, order)
        self.losses -= 1
        lost = Future()
        lost.set_exception(ConnectionError("lost"))
        return lost


def test_a_batch_that_the_executor_fails_is_sent_once_more():
    with Losing(1) as pool:
        assert run_tasks(str, 6, executor=pool, batch_size=2) == list("012345")
    with Losing(2) as pool, pytest.raises(ConnectionError, match="lost"):
        run_tasks(str, 6, executor=pool, batch_size=2)


def test_a_task_that_fails_is_not_run_again():
    seen = []
    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
        run_tasks(lambda number: seen.append(number) or 1 / number, 1, executor=pool)
    assert seen == [0]


def test_dask_may_lose_a_worker_while_it_fetches_the_answer():
    distributed = pytest.importorskip("distributed")

    class LostMeanwhile(distributed.Future):
        @property
        def status(self):
            return "lost"

    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        submit, fatal = client.submit, {0, 1, 2}

        def losing(function, order, **options):
            future = submit(function, order, **options)
            if fatal.intersection(order.numbers):
                fatal.difference_update(order.numbers)
                future.__class__ = LostMeanwhile
            return future

        client.submit = losing
        assert run_tasks(str, 6, executor=client.get_executor(), batch_size=2) == list("012345")
    assert not fatal


def test_dask_does_not_return_an_earlier_runs_batches(tmp_path):
    distributed = pytest.importorskip("distributed")
    setting, held = tmp_path / "setting", []
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        submit = client.submit  # holding each future stands for Dask's delay in forgetting it
        client.submit = lambda *args, **options: held.append(submit(*args, **options)) or held[-1]
        for text in "ab":
            setting.write_text(text)
            assert run_tasks(lambda _: setting.read_text(), 4, executor=client.get_executor()) == [text] * 4


def test_only_long_work_shows_a_bar(monkeypatch, capsys):
    run_tasks(str, 50, label="Counting")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    run_tasks(str, 50, label="Counting", progress=False)
    assert capsys.readouterr().err == ""
    run_tasks(lambda number: run_tasks(str, 5, label="Inner"), 50, label="Counting")
    shown = capsys.readouterr().err
    assert "Counting" in shown and "Inner" not in shown


UNGUARDED = """
import os, time
from estimix.parallel.runner import run_tasks

print("script", flush=True)
caller = os.getpid()

def task(number):
    if os.getpid() != caller:
        print(os.getpid(), flush=True)
        time.sleep(600)
    time.sleep(0.05)

try:
    run_tasks(task, 10_000, threads=2, progress=False)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_a_script_needs_no_guard_and_ctrl_c_ends_it_and_its_helper(tmp_path):
    (tmp_path / "script.py").write_text(
        "import signal; signal.signal(2, signal.default_int_handler)" + UNGUARDED
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], text=True, **pipes) as script:
        assert script.stdout.readline() == "script\n"
        helper = int(script.stdout.readline())
        script.send_signal(signal.SIGINT)
        assert script.communicate(timeout=60) == ("interrupted\n", "")
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)
