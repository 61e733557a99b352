import runpy
from pathlib import Path

from numpy.testing import assert_allclose


def test_every_way_gives_the_published_numbers():
    results = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "three_ways.py"))["main"]()
    for result in results.values():
        assert result.converged
        assert_allclose(result.params.iloc[:2], [30.09886054, -0.06822828], rtol=1e-7)
    # Each tolerance is the rounding of the figure with the fewest digits.
    assert_allclose(results["ols"].se, [1.6339210, 0.0101193], rtol=5e-6)
    assert_allclose(results["optim"].value, 447.6743, atol=5e-5)
    assert_allclose(results["optim"].hessian, [[64, 9388], [9388, 1668556]], rtol=3e-7)
    assert_allclose(
        [results["mle"].params["sigma2"], results["mle"].loglik], [13.98982, -87.61931], atol=5e-6
    )
    assert_allclose(results["mle"].se, [1.5820, 0.009798, 3.497], rtol=1.5e-4)
    assert_allclose(results["gmm"].se, [2.531151, 0.01540378], rtol=4e-7)
