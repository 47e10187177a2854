"""Each module gets a real control plane of its own. If that cannot start, its tests fail."""

import itertools

import pytest

from tests.e2e.scenes import Scene
from vmi_metrics.adapter.sandbox.cluster import Sandbox

_numbers = itertools.count()


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as started:
        yield started


@pytest.fixture
def scene(sandbox):
    """A namespace of the test's own. Its groups and HPAs go when the test ends."""
    made = Scene(sandbox, f"test-{next(_numbers)}")
    yield made
    made.clear()
