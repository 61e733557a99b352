"""One regression line by least squares, and three other ways to it: optimisation, likelihood and moments.

python examples/three_ways.py
"""

import numpy as np

import estimix as ex


def residuals(params, cars):
    return cars["mpg"].to_numpy() - params[0] - params[1] * cars["hp"].to_numpy()


def sum_of_squares(params, cars):
    return np.sum(residuals(params, cars) ** 2)


def normal_log_density(params, cars):
    variance = params[2]
    return -0.5 * (np.log(2 * np.pi * variance) + residuals(params, cars) ** 2 / variance)


def moments(params, cars):
    errors = residuals(params, cars)
    return np.column_stack([errors, errors * cars["hp"].to_numpy()])


def main():
    cars, start = ex.datasets.mtcars(), {"Intercept": 0, "hp": 0}
    results = {
        "ols": ex.ols("mpg ~ hp", cars),
        "optim": ex.optim(sum_of_squares, start, args=(cars,), method="bfgs", hessian=True),
        "mle": ex.mle(normal_log_density, cars, start=start | {"sigma2": 1}),
        "gmm": ex.gmm(moments, cars, start=start, cov="HAC"),
    }
    for result in results.values():
        print(result.summary(), end="\n\n")
    print(f"Hessian of the sum of squares\n{results['optim'].hessian}\n")
    print("The line is the same every way. The errors differ, as each method assumes something different.")
    print(ex.compare({name: results[name] for name in ("ols", "mle", "gmm")}))
    return results


if __name__ == "__main__":
    main()
