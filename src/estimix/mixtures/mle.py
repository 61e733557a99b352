"""``ex.mle``: maximum likelihood, for a regression or for a user's own log-likelihood."""

from typing import Any

from estimix.inputs.arguments import suggestion
from estimix.mixtures.mixture import mixture


def mle(formula: Any, data: Any = None, **options: Any) -> Any:
    """Maximum likelihood, for a location-and-scale regression or for a log-likelihood function.

    Parameters
    ----------
    formula : str, vector or callable
        A formula; a response vector; or ``loglik(params, data)``, giving one value a row or their sum.
    data
        A frame or dict; the matrix X; or whatever ``loglik`` takes.
    **options
        For a regression, those of `mixture` that make sense for one component: ``scale``, ``family``
        (by default "normal"), ``skew``, ``df``, ``zero``, ``trials``, ``censor``, ``truncate``, ``rounded``,
        ``group``, ``random``, ``weights``, ``freq_weights``, ``cov``, ``cluster``, ``start``, ``n_starts``,
        ``penalty`` (by default False), ``seed`` and ``threads``.
        For a function, those of `mle_function`.

    Returns
    -------
    MixtureFit or FunctionFit
    """
    if callable(formula):
        from estimix.custom_mle.mle import (
            mle_function,
        )  # brings in scipy.optimize, which is slow to load

        return mle_function(formula, data, **options)
    known = mixture.__kwdefaults__ or {}
    for option in options:
        if option in ("k", "gate", "shared"):
            raise TypeError(f"mle fits one component, so it takes no {option}=. Use mixture.")
        if option not in known:
            raise TypeError(f"mle on a formula or arrays takes no {option}=.{suggestion(option, known)}")
    return mixture(formula, data, k=1, **{"family": "normal", "penalty": False, **options})
