import pytest

from tests.adapter.world import World


@pytest.fixture
def world():
    """With a replica set `web` that selects every VM that the test does not label otherwise."""
    made = World()
    made.put_group()
    return made
