import pytest
from scipy import stats

from stream_kde.sums.dependence import student_quantile


@pytest.mark.parametrize("freedom", [2, 2.5, 4, 11.3, 31])
def test_students_quantile_is_that_of_scipy(freedom):
    """Hill's series errs most in the far tails of the fewest degrees of freedom."""
    for chance, within in (0.51, 1e-3), (0.975, 0.005), (0.9995, 0.04), (1 - 1e-6, 0.2):
        exact = stats.t.ppf(chance, freedom)
        assert student_quantile(chance, freedom) == pytest.approx(
            exact, rel=within * (2 / freedom) ** 4
        )
