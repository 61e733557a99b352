from ...aliases import Floats, Ints

def accumulate(values: Floats, codes: Ints, totals: Floats, before: Floats | None = None) -> None: ...
def filter_effects(
    y: Floats,
    locations: Floats,
    variances: Floats,
    columns: Floats,
    codes: Ints,
    means: Floats,
    roots: Floats,
    steps: Floats | None = None,
) -> Floats: ...
