"""Names the piles or the lattice in a response, and the options that describe them."""

from estimix.mixtures.search.repeats import NEIGHBOURS, Repeats


def plain_advice(repeats: Repeats | None) -> str:
    """The advice on ties that would explain any misfit, or nothing.

    Uneven steps do not: an instrument's coarse readings have them, and the advice would hide a real fault.
    """
    if repeats is None or not repeats.is_plainly_discrete:
        return ""
    return pile_advice(repeats) if repeats.sides.any() or repeats.step or repeats.is_count else ""


def pile_advice(repeats: Repeats) -> str:
    """What the response has, and the options that describe it."""
    has_effects = repeats.sample.columns["random"] is not None
    return _remedy(repeats) + " That means dropping random=; group= can stay." * has_effects


def _remedy(repeats: Repeats) -> str:
    piles = _limits_advice(repeats) if repeats.sides.any() else ""
    if repeats.is_count:
        return (
            f'{repeats.response} looks like a count. Use family="poisson" or family="negative-binomial", or '
            f"rounded=1 if it is a rounded measurement or a rating. {piles}"
        ).rstrip()
    if repeats.step and not piles:
        return f"{repeats.response} moves in steps of {repeats.step:.6g}. Use rounded={repeats.step:.6g}."
    return piles or (
        f"{repeats.response} moves in uneven steps. If it is made from a count, fit the count with "
        'family="negative-binomial". Otherwise give each row its range, as "interval(low, high) ~ ...".'
    )


def _limits_advice(repeats: Repeats) -> str:
    piled = repeats.values[repeats.sides != 0]
    where = " and ".join(", ".join(f"{value:.6g}" for value in piled).rsplit(", ", 1))
    found = f"{repeats.response} has {'piles' if len(piled) > 1 else 'a pile'} at {where}"
    found += f" ({100 * repeats.piled_share:.2g}% of the rows)."
    ends = {-1: repeats.values[0], 1: repeats.values[-1]}
    given = {} if repeats.sample.observation is None else repeats.sample.observation.scheme.sources
    limits, by_row = [], False
    for side, column, name in (-1, "floor", "censor_low"), (1, "ceiling", "censor_high"):
        own = repeats.values[repeats.sides == side].tolist()
        is_single = own == [ends[side]]
        if own:
            limits.append(_as_code(own[0] if is_single else column))
        else:  # the user's own limit stays
            limits.append("..." if name in given and given[name] is None else _as_code(given.get(name)))
        by_row |= bool(own) and not is_single
    call = f"censor=({', '.join(limits)})"
    if by_row:
        advice = f"If there are limits that differ by row, put them in a column and use {call}."
    else:
        advice = f"If those rows stand for values at or past a limit, use {call}."
        for end in repeats.values[: NEIGHBOURS + 2], repeats.values[::-1][: NEIGHBOURS + 2]:
            if end[0] and end[0] in piled and abs(end[1] - end[0]) > abs(end[-1] - end[1]) > 0:
                advice += f" If {end[0]:.6g} was filled in for a limit nearer {end[1]:.6g}, give that limit."
    return f"{found} {advice}" + ' If the zeros are real, use zero="~ 1".' * (0 in piled)


def _as_code(limit: float | str | None) -> str:
    """With every digit, as a limit that is rounded outwards would censor nothing."""
    if isinstance(limit, str):
        return f'"{limit}"'
    return "None" if limit is None else repr(float(limit)).removesuffix(".0")
