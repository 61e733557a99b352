from estimix.aliases import Floats

def precise_residuals(
    X: Floats, y: Floats, coefficients: Floats, weights: Floats | None
) -> tuple[Floats, Floats]: ...
