import pytest

from estimix._core import dispatch


@pytest.fixture(params=dispatch.available())
def level(request):
    """Runs a test on each kernel that this CPU has."""
    before = dispatch.level()
    dispatch.use(request.param)
    yield request.param
    dispatch.use(before)
