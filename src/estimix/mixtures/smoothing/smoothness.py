"""What the choice of smoothness leaves for a fit to report."""

from dataclasses import dataclass, replace

from estimix.aliases import Floats, Ints


@dataclass(frozen=True)
class Smoothness:
    """All but the last two have theta's shape.

    Attributes
    ----------
    ridge : ndarray
        The prior precisions.
    edf, edf_test : ndarray
        Each penalised coefficient's effective degrees of freedom: the diagonals of F and of 2F - FF, where F
        takes unpenalised estimates to penalised ones.
    n_parameters : float
        The model's effective degrees of freedom.
    conditional : matrix
        The covariance of the flattened theta, were the smoothing parameters known.
    """

    ridge: Floats
    edf: Floats
    edf_test: Floats
    n_parameters: float
    conditional: Floats

    def renumbered(self, order: Ints, matrix: Floats) -> "Smoothness":
        return replace(
            self,
            ridge=self.ridge[order],
            edf=self.edf[order],
            edf_test=self.edf_test[order],
            conditional=matrix @ self.conditional @ matrix.T,
        )
