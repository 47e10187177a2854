"""The model is seeded and runs in virtual time, so its targets are tests too."""

import pytest

from tests.bench.accuracy import model

every_setting = pytest.mark.parametrize("setting", model.SETTINGS, ids=model.describe)


@every_setting
def test_a_steady_guest_reads_as_steadily_as_over_a_fixed_minute(setting):
    result = model.steady(setting)
    assert not list(model.steady_misses(setting, result)), result


@every_setting
def test_a_large_step_shows_within_half_a_minute_up_and_35_seconds_down(setting):
    result = model.step(model.step_traces(setting, model.LARGE_CHANGE), model.LARGE_CHANGE)
    assert not list(model.step_misses(setting, result)), result


def test_the_model_is_hard_enough_that_a_short_fixed_window_is_noisy():
    result = model.steady(model.SETTINGS[0])
    assert result.p95.fixed_15 > 8 and result.p95.fixed_60 > 2
