"""The skew-t-normal in mpmath, straight from its definition."""

import mpmath

mp = mpmath.mp.clone()
mp.dps = 24


def log_density_function(df, skew):
    df, skew = mp.mpf(df), mp.mpf(skew)
    if mp.isinf(df):
        constant = mp.log(2 / mp.pi) / 2
    else:
        with mp.workdps(60):
            constant = mp.log(2) + mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2

    def log_density(z):
        kernel = z * z / 2 if mp.isinf(df) else (df + 1) / 2 * mp.log1p(z * z / df)
        return constant - kernel + log_ndtr(skew * z)

    return log_density


def log_ndtr(u):
    if u > 12:
        return 0
    return mp.log(mp.ncdf(u)) if u > -1e8 else -u * u / 2 - mp.log(-u * mp.sqrt(2 * mp.pi))


def log_outer_integral(distance, df, skew, power=0):
    """log of the integral of z ** power times the density above distance >= 0, in log(z - distance)."""
    log_density, distance = log_density_function(df, skew), mp.mpf(distance)

    def log_integrand(s):
        z = distance + mp.exp(s)
        return log_density(z) + power * mp.log(z) + s

    grid = [-100, -70, *range(-50, 40, 2), *(40 * 1.15**i for i in range(60))]
    heights = [log_integrand(s) for s in grid]
    top = max(heights)
    kept = [i for i, height in enumerate(heights) if height > top - 42]
    breaks = grid[max(kept[0] - 1, 0) : kept[-1] + 2]
    return top + mp.log(mp.quad(lambda s: mp.exp(log_integrand(s) - top), breaks, method="gauss-legendre"))


def log_cdf(z, df, skew):
    if z <= 0:
        return float(log_outer_integral(-z, df, -skew))
    return float(mp.log1p(-mp.exp(log_outer_integral(z, df, skew))))


def raw_moment(order, df, skew):
    upper, lower = (mp.exp(log_outer_integral(0, df, side * skew, order)) for side in (1, -1))
    return float(upper + (-1) ** order * lower)
