"""Limits on the size of a design. Each is checked before the memory is asked for."""

from estimix.memory import require

MAX_LEVELS = 2_000
MAX_COLUMNS = 5_000
MAX_BASIS = 2_000  # of one s() or te(), over all the levels of its by=
MAX_FACTORS = 100  # that are absorbed
MAX_LEVERAGE_LEVELS = 5_000  # of the absorbed factors but the largest, whose equations are then inverted
MAX_BUILT_VALUES = 1_000_000_000  # rows times the columns that factors, interactions or a basis expand to
MAX_REPEATED_ROWS = 50_000_000  # the sum of freq_weights, where a transform has to learn from repeated rows
MAX_EXPANDED_TERMS = 100_000  # products tried while multiplying a formula out, repeats included


def check_width(what: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{what} has {n_columns:,} columns, past the limit of {MAX_COLUMNS:,}.")


def check_expansion(what: str, n_rows: int, n_columns: int) -> None:
    """Refuses to make columns for which there is no room, together with the copy that a fit keeps."""
    what = f"{what}, {n_columns:,} columns of {n_rows:,} rows,"
    if n_rows * n_columns > MAX_BUILT_VALUES:
        raise ValueError(f"{what} is past the limit of {MAX_BUILT_VALUES:,} values.")
    require(2 * n_rows * n_columns, what, "Use fewer columns or rows.")
