"""The significance test behind the seed-noise warning."""

from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind_from_stats

from snakesweep.analysis.selection_warnings import is_within_noise
from snakesweep.analysis.summary import MetricStatistics

METRIC_STATISTICS = st.builds(
    MetricStatistics, mean=st.floats(-9, 9), std=st.floats(0.01, 9), n=st.integers(2, 9)
)


@given(METRIC_STATISTICS, METRIC_STATISTICS)
def test_is_within_noise_matches_scipy_welch_test(first, second):
    p_value = ttest_ind_from_stats(*first, *second, equal_var=False).pvalue
    assert is_within_noise(first, second) == (p_value > 0.05)
