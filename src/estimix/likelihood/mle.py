"""``ex.mle``: maximum likelihood, for a regression or for a user's own log-likelihood."""

from typing import Any

from estimix.likelihood.mixture import mixture


def mle(model: Any, data: Any = None, **options: Any) -> Any:
    """Maximum likelihood, for a location-and-scale regression or for a log-likelihood function.

    Parameters
    ----------
    model : str, vector or callable
        A formula; a response vector; or ``loglik(params, data)``, giving one value a row or their sum.
    data
        A frame or dict; the matrix X; or whatever ``loglik`` takes.
    **options
        For a regression, those of `mixture` that make sense for one component: ``scale``, ``family``
        (by default "normal"), ``df``, ``weights``, ``freq_weights``, ``cov``, ``cluster``, ``start``,
        ``n_starts``, ``penalty`` (by default False), ``seed`` and ``threads``.
        For a function, those of `mle_function`.

    Returns
    -------
    MixtureFit or FunctionFit
    """
    if callable(model):
        from estimix.likelihood.function import (
            mle_function,
        )  # brings in scipy.optimize, which is slow to load

        return mle_function(model, data, **options)
    for option in ("k", "gate", "shared"):
        if option in options:
            raise TypeError(f"mle fits one component, so it takes no {option}=. Use mixture.")
    return mixture(model, data, k=1, **{"family": "normal", "penalty": False, **options})
