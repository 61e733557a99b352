"""What the choice of smoothness leaves for a fit to report."""

from dataclasses import dataclass, replace

from estimix.aliases import Floats, Ints


@dataclass(frozen=True)
class Smoothness:
    """The first four have theta's shape.

    Attributes
    ----------
    ridge : ndarray
        The prior precisions.
    edf : ndarray
        Each penalised coefficient's effective degrees of freedom: the diagonal of the matrix that takes
        unpenalised estimates to penalised ones.
    strengths, signals : ndarray
        In a curve's entries, for each of its independent modes: the information for each unit of penalty,
        and the squared z of the unpenalised estimate.
    n_parameters : float
        The model's effective degrees of freedom.
    conditional : matrix
        The covariance of the flattened theta, were the smoothing parameters known.
    tilt, restored : matrix or None, float
        The scale's correction, as in `Sample`, and the degrees of freedom that it makes up for.
    restriction : tuple or None
        That of the random effects' covariance.
    knees : dict
        By part and curve, the mode at which the penalty has a knee; the last, if components differ.
    passed_over : float
        What the best choice of knees adds to the log marginal likelihood.
    props_scale : bool
        As in `Sample`.
    """

    ridge: Floats
    edf: Floats
    strengths: Floats
    signals: Floats
    n_parameters: float
    conditional: Floats
    tilt: Floats | None
    restored: float
    restriction: tuple[Floats, Floats] | None
    knees: dict[tuple[str, str], int]
    passed_over: float
    props_scale: bool

    def renumbered(self, order: Ints, matrix: Floats) -> "Smoothness":
        return replace(
            self,
            ridge=self.ridge[order],
            edf=self.edf[order],
            strengths=self.strengths[order],
            signals=self.signals[order],
            conditional=matrix @ self.conditional @ matrix.T,
        )
