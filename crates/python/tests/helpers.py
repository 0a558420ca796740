import contextlib
import multiprocessing
import threading
from concurrent.futures import Future

import pytest


@contextlib.contextmanager
def raises_errno(errno):
    with pytest.raises(OSError) as raised:  # noqa: PT011
        yield
    assert raised.value.errno == errno, raised.value


def in_thread(function, *arguments):
    """Starts a thread that cannot keep the tests from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as exception:
            future.set_exception(exception)

    future.thread = threading.Thread(target=run, daemon=True)
    future.thread.start()
    return future


def passes_in_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(30)
    return child.exitcode == 0
