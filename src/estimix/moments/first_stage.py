"""How strong the instruments are."""

import math

import numpy as np
from scipy import linalg

from estimix import memory
from estimix.aliases import Floats
from estimix.design import Design
from estimix.design.algebra import invert_upper
from estimix.design.rank import triangular_factor
from estimix.inputs.weights import Weighting
from estimix.moments.conditions import centred
from estimix.moments.instruments import InstrumentQR, LinearConditions
from estimix.moments.weak import Exogenous, InvertedTest, ReducedForm
from estimix.results.errors import Errors
from estimix.results.hypothesis import SINGULAR
from estimix.results.intervals import critical_value

# Above this F, a 95% Wald interval covers over 90% of the time however strong the endogeneity. The bias of
# two-stage least squares is up to sqrt(k / F) standard errors for k instruments, so it grows in step with k.
WEAK_F, WEAK_F_FOR_EACH_INSTRUMENT = 30, 4
ROWS_TO_PREWHITEN = 5  # for each column of scores; with fewer, their autoregression fits mostly noise

CoefficientTest = InvertedTest | Exogenous


def excluded_directions(factors: InstrumentQR) -> Floats:
    """An orthonormal basis of what the instruments add to the exogenous regressors."""
    if not factors.exogenous:
        return np.eye(factors.q)
    return linalg.qr(factors.regressors[: factors.q, factors.exogenous])[0][:, len(factors.exogenous) :]


def first_stage_df(factors: InstrumentQR, nobs: int) -> tuple[int, int]:
    return factors.q - len(factors.exogenous), nobs - factors.q


def classical_f(factors: InstrumentQR, nobs: int) -> Floats:
    """For each endogenous regressor, the F statistic of the excluded instruments."""
    columns = factors.regressors[:, factors.endogenous]
    columns = columns / factors.lengths[factors.endogenous]
    explained = np.sum((excluded_directions(factors).T @ columns[: factors.q]) ** 2, axis=0)
    df, df_resid = first_stage_df(factors, nobs)
    with np.errstate(divide="ignore"):
        return explained * df_resid / (df * np.sum(columns[factors.q :] ** 2, axis=0))


def robust_f(conditions: LinearConditions, errors: Errors) -> Floats:
    """The same tests under ``errors``, times (n - q) / n as for HC1. NaN where the covariance is singular."""
    factors, design, nobs = conditions.factors, conditions.design, conditions.design.nobs
    if errors.kind == "iid":
        return classical_f(factors, design.nobs_within)
    excluded, (df, df_resid) = excluded_directions(factors), first_stage_df(factors, nobs - design.df_charged)
    statistics = np.full(len(factors.endogenous), np.nan)
    for at, j in enumerate(factors.endogenous):
        slopes = factors.regressors[: factors.q, j] / factors.lengths[j]
        residuals = conditions.X[:, j] / factors.lengths[j] - conditions.basis @ slopes
        root = excluded.T @ conditions.spread_of(residuals, errors).root
        variances, directions = np.linalg.eigh(root @ root.T)
        if variances[0] > SINGULAR * variances[-1]:
            statistics[at] = (
                np.sum((slopes @ excluded @ directions) ** 2 / variances) * df_resid / (df * nobs)
            )
    return statistics


def cragg_donald(factors: InstrumentQR, nobs: int) -> float:
    """The first-stage F of the least well explained combination of the endogenous regressors."""
    share = factors.weakest**2
    if not factors.endogenous or share >= 1:
        return math.inf
    df, df_resid = first_stage_df(factors, nobs)
    return share / (1 - share) * df_resid / df


def strong_f(factors: InstrumentQR) -> float:
    """The least effective F at which Wald's intervals can be trusted."""
    return WEAK_F + WEAK_F_FOR_EACH_INSTRUMENT * (factors.q - len(factors.exogenous))


class FirstStage:
    """The endogenous regressors and the response, each of length one, regressed on the instruments."""

    def __init__(self, design: Design, weighting: Weighting, factors: InstrumentQR, errors: Errors) -> None:
        self.design, self.weighting, self.factors, self.errors = design, weighting, factors, errors
        self.excluded = excluded_directions(factors)
        columns = factors.outcomes()
        self.slopes, self.residual_root = self.excluded.T @ columns[: factors.q], columns[factors.q :]
        self.lengths = np.hypot.reduce(np.vstack([self.slopes, self.residual_root]), axis=0)
        self.slopes, self.residual_root = self.slopes / self.lengths, self.residual_root / self.lengths
        self.on_instruments = columns[: factors.q] / self.lengths

    def effective_f(self) -> float:
        """Montiel Olea and Pflueger's (2013) F, for the least well explained combination of regressors."""
        m, k = len(self.factors.endogenous), len(self.slopes)
        covariance = self._covariance(self.on_instruments[:, :m], self.factors.q)
        inverse = invert_upper(triangular_factor([self.slopes[:, :m]]))
        noise = np.linalg.eigvalsh(inverse.T @ np.trace(covariance, axis1=1, axis2=3) @ inverse)[-1]
        # A sandwich is blind to an instrument that is one unit's dummy. The classical F is not.
        classical = cragg_donald(self.factors, self.design.nobs_within)
        is_blind = self.errors.kind != "iid" and noise * k * classical < 1e-6
        return classical if is_blind or noise <= 0 else float(1 / noise)

    def tests(self, estimates: Floats, covariance: Floats, multiples: Floats) -> list[CoefficientTest]:
        """Each coefficient's test. The fit's other 95% intervals reach ``multiples`` of its errors."""
        factors, endogenous = self.factors, self.factors.endogenous
        # Residuals are taken under the hypothesis, where the excluded instruments explain none of the errors.
        on_exogenous = self.on_instruments - self.excluded @ self.slopes
        moments = self._covariance(on_exogenous, len(factors.exogenous))
        form = ReducedForm(self.slopes, self.residual_root, moments, self._units())
        to_own = self.lengths[-1] / self.lengths[:-1]
        among = covariance[np.ix_(endogenous, endogenous)]

        def scan(contrast: Floats) -> InvertedTest:
            return InvertedTest(form, contrast * to_own, math.sqrt(contrast @ among @ contrast))

        tests: dict[int, CoefficientTest] = {
            j: scan(row) for j, row in zip(endogenous, np.eye(len(endogenous)), strict=True)
        }
        if not factors.exogenous:
            return [tests[j] for j in endogenous]
        # Given the endogenous coefficients b, the others are estimates - loadings @ (b - their estimates).
        R = triangular_factor([factors.regressors[:, factors.exogenous + endogenous]])
        count = len(factors.exogenous)
        loadings = invert_upper(R[:count, :count]) @ R[:count, count:]
        fitted = np.append(-estimates[endogenous] / to_own, 1)
        squares = np.sum((np.vstack([self.slopes, self.residual_root]) @ fitted) ** 2)
        for j, loading in zip(factors.exogenous, loadings, strict=True):
            own = covariance[j, j] + 2 * covariance[j, endogenous] @ loading + loading @ among @ loading
            path, slope = tests[endogenous[0]], loading[0]
            if len(endogenous) > 1 and loading.any():
                path, slope = scan(loading), 1
            assert isinstance(path, InvertedTest)
            centres = estimates[j] + loading @ estimates[endogenous] - slope * path.values
            errors = np.sqrt(max(own, SINGULAR * covariance[j, j]) * path.residual_squares / squares)
            tests[j] = Exogenous(centres, errors * multiples[j] / critical_value(0.95), path.pvalues)
        return [tests[j] for j in range(len(estimates))]

    def _units(self) -> float:
        design, errors = self.design, self.errors
        if design.cluster is not None:
            return int(design.cluster.max()) + 1
        if errors.kind == "iid":
            return math.inf
        return max(2, (design.nobs_within - len(self.factors.exogenous)) / max(1, errors.width or 0))

    def _covariance(self, coefficients: Floats, spent: int) -> Floats:
        """That of the first columns' slopes, from their residuals about ``spent`` of these coefficients."""
        design, factors, weighting = self.design, self.factors, self.weighting
        k, count = len(self.slopes), coefficients.shape[1]
        if self.errors.kind == "iid":
            root = self.residual_root[:, :count]
            return np.einsum("ab,ij->aibj", root.T @ root / (design.nobs_within - factors.q), np.eye(k))
        X, Z = design.blocks["location"].matrix, design.blocks["instruments"].matrix
        columns = np.array([*(X[:, j] for j in factors.endogenous), design.y][:count])
        residuals = columns / self.lengths[:count, None] - (factors.to_basis @ coefficients).T @ Z.T
        instruments = (factors.to_basis @ self.excluded).T @ Z.T
        memory.require(2 * count * k * design.n_rows, "Judging the instruments", "Use fewer of them.")
        scores = (weighting.weigh(residuals)[:, None] * instruments).reshape(count * k, -1).T
        middle = self._errors_for(count * k).meat(
            centred(scores, weighting.counts), design.cluster, weighting.counts, np.eye(count * k)
        )[0]
        factor = design.nobs / (design.nobs - design.df_charged - (spent if design.cluster is None else 0))
        return factor * middle.reshape(count, k, count, k)

    def _errors_for(self, columns: int) -> Errors:
        if self.design.nobs >= ROWS_TO_PREWHITEN * columns or not self.errors.prewhite:
            return self.errors
        return self.errors._replace(prewhite=False, width=None)
