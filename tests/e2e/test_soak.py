"""A short soak, and proof that each of its invariants can fail."""

from dataclasses import replace

import pytest

from tests.soak import run
from tests.soak.invariants import Item, Judge, Outage, Poll

JUDGE = Judge({"vm": 0.5}, resolution_seconds=15, sample_age_seconds=5)
HOST = Item(is_host=True, loads=(0.5, 0.5), window_seconds=60, timestamp=0)
FINISHED = replace(HOST, is_host=False, loads=(0.0, 0.0))
KILL = Outage("adapter killed", frozenset({"vm"}), began=100, back=130)


def test_the_invariants_hold_through_every_fault_but_the_slow_one():
    verdict = run.soak(seed=1, seconds=0, rounds=run.QUICK_ROUNDS, time_scale=0.2)
    assert verdict.violations == []
    assert set(verdict.recovery_scrapes) == {
        "kube-apiserver restarted",
        "etcd compacted",
        "adapter killed",
        "handler stall",
        "handler reset",
        "handler flood",
        "VM migrated",
        "VM restarted",
    }


def polls(missing=(), frozen_at=None):
    """One a second. With `frozen_at`, no sample is newer than that."""
    return [
        Poll(at, at, {} if at in missing else {"vm": [replace(HOST, timestamp=frozen_at or at)]})
        for at in range(400)
    ]


@pytest.mark.parametrize(
    ("items", "is_allowed"),
    [
        ([HOST, FINISHED], True),
        ([replace(HOST, loads=(0.54, 0.54))], True),
        ([replace(HOST, loads=(0.55, 0.5))], False),
        ([replace(HOST, loads=(0.5, 0.45))], False),
        ([replace(HOST, loads=(0.55, 0.55), window_seconds=30)], True),
        ([FINISHED], False),
        ([HOST, replace(HOST, is_host=False)], False),
    ],
)
def test_a_value_must_be_within_the_bound_of_its_own_window(items, is_allowed):
    violations = JUDGE.judge([*polls(), Poll(400, 400, {"vm": items})], [], []).violations
    assert ["outside 50.0%" in each for each in violations] == ([] if is_allowed else [True])


def test_a_group_that_shrank_is_a_violation():
    assert JUDGE.judge(polls(), [], ["web"]).violations == ["group web shrank"]


def test_gaps_outside_faults_are_a_violation_past_one_percent():
    assert JUDGE.judge(polls(missing=range(3)), [], []).violations == []
    (violation,) = JUDGE.judge(polls(missing=range(5)), [KILL], []).violations
    assert "served outside faults" in violation


def test_a_soak_that_saw_nothing_is_a_violation():
    assert JUDGE.judge([], [], []).violations == ["only 0.00% of VMs were served outside faults"]


def test_recovery_must_take_three_scrapes_at_most_and_bring_a_new_sample():
    assert JUDGE.judge(polls(missing=range(100, 175)), [KILL], []).violations == []
    for late in (polls(missing=range(100, 177)), polls(frozen_at=99)):
        (violation,) = JUDGE.judge(late, [KILL], []).violations
        assert "still not served" in violation
