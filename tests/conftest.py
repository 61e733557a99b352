import signal

import pytest

from estimix._core import dispatch


def pytest_configure():
    # A shell's background job starts with Ctrl-C ignored, and the tests that send one would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=dispatch.available())
def level(request):
    """Runs a test on each kernel that this CPU has."""
    before = dispatch.level()
    dispatch.use(request.param)
    yield request.param
    dispatch.use(before)
