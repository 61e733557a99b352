"""Limits on the size of a design. Each is checked before the memory is asked for."""

MAX_LEVELS = 2_000
MAX_COLUMNS = 5_000
MAX_BUILT_VALUES = 1_000_000_000  # rows times the columns that factors and interactions expand to
MAX_REPEATED_ROWS = 50_000_000  # the sum of freq_weights, where a transform has to learn from repeated rows
MAX_EXPANDED_TERMS = 100_000  # products tried while multiplying a formula out, repeats included


def check_width(what: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{what} has {n_columns:,} columns, past the limit of {MAX_COLUMNS:,}.")
