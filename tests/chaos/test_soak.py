import pytest

from tools.soak import Trend


@pytest.mark.parametrize("measure", ["MiB", "threads", "connections", "keys"])
def test_a_steady_rise_is_growth(measure):
    assert Trend.of(measure, [50 + 10 * sample for sample in range(120)]).grew


@pytest.mark.parametrize(
    "samples", [[min(60, 30 + n) for n in range(120)], [90 if n > 110 else 50 for n in range(120)]]
)
def test_a_plateau_or_a_spike_is_not(samples):
    assert not Trend.of("MiB", samples).grew
