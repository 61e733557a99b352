"""Which compiled kernel is in use."""

from estimix._core import dispatch


def kernel_level() -> str:
    """The instruction set of the likelihood kernel: "avx512", "avx2" or "baseline".

    It is the widest that this processor has, unless the environment variable ``ESTIMIX_CPU`` caps it.
    """
    return dispatch.level()
