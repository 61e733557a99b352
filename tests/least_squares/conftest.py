from tests.instrumented import data, repeated  # noqa: F401
