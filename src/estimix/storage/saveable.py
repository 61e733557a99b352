"""What a result that can be saved offers, and what a loaded one says in place of its rows."""

import os
from typing import Any, NoReturn

from estimix.storage import archive
from estimix.storage.record import Fields

_REFIT = "Fit the model again to get it."


class NoRowsError(ValueError):
    """A loaded result was asked for something that needs the data that it was fitted to."""


def needs_rows(what: str, advice: str = _REFIT) -> NoReturn:
    raise NoRowsError(
        f"{what} needs the training rows, which a saved model does not hold: this one was loaded from a "
        f"file. {advice}"
    )


class Saveable:
    """A result that ``estimix.load`` can read back."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, without its training rows, for ``estimix.load``.

        Parameters
        ----------
        path : str or path
            Any name will do; ``.estimix`` is the usual ending. A file that is there is replaced, but only
            once the new one is whole.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a file's name, not {type(path).__name__}.")
        archive.write(path, self._record())

    def _record(self) -> Fields:
        """The file's fields. Their ``kind`` picks the reader in `estimix.loading`."""
        raise ValueError(f"A {type(self).__name__} cannot be saved.")


class Rowless:
    """Stands in for a loaded result's model or design. Any attribute but these needs the rows."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copy and pickle look for their hooks
            raise AttributeError(name)
        needs_rows("This")


def require_rows(holder: Any, what: str, advice: str = _REFIT) -> None:
    """Name the call that failed, if ``holder`` is a loaded result's model or design."""
    if isinstance(holder, Rowless):
        needs_rows(what, advice)
