import signal
import sys

import pytest

from estimix._core import dispatch


def pytest_configure():
    # A shell's background job starts with Ctrl-C ignored, and the tests that send one would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    # Importing pyplot here would slow the tests that draw nothing.
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(params=dispatch.available())
def level(request):
    """Runs a test on each kernel that this CPU has."""
    before = dispatch.level()
    dispatch.use(request.param)
    yield request.param
    dispatch.use(before)
