"""Opens a saved model."""

import os
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from estimix.storage import archive
from estimix.storage.archive import FormatError
from estimix.storage.record import Record

# For each kind of file, the function that makes a result of its Record. Only the one in use is imported.
READERS = {
    "ols": "estimix.least_squares.stored:read_ols",
    "iv": "estimix.moments.fit:read_iv",
    "gmm-function": "estimix.moments.fit:read_gmm",
    "mle-function": "estimix.custom_mle.fit:read_function_fit",
    "effects": "estimix.results.effects.fit:read_effects",
    "delta": "estimix.results.fit:read_delta",
    "mixture": "estimix.mixtures.stored.fit:read_mixture",
    "posterior": "estimix.bayes.stored.posterior:read_posterior",
    "linear posterior": "estimix.bayes.stored.regression:read_linear",
    "mixture posterior": "estimix.bayes.stored.regression:read_mixture",
}


def load(path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """Open a model that ``save`` wrote, in this release or an earlier one. No code from the file is run.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the model's formulas call, by the names that they have there.

    Returns
    -------
    fit or posterior
        Of the class that was saved. What needs the training rows, such as ``residuals``, raises ValueError.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's name, not {type(path).__name__}.")
    functions = {} if functions is None else functions
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise TypeError("functions must be a dict of names and functions, such as {'dose': dose}.")
    try:
        record = Record(archive.read(path), functions)
        return pkgutil.resolve_name(READERS[record.choice("kind", READERS)])(record)
    except FormatError as error:
        raise FormatError(f"Cannot load {os.fspath(path)!r}: {error}") from None
