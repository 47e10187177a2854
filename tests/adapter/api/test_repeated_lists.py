"""A list that is asked for again shows whatever has happened since."""

import pytest

from tests.adapter.world import OWN_SELECTOR, World


@pytest.fixture(params=[OWN_SELECTOR, ""])
async def listed(request):
    world = World()
    world.put_group()
    vmis = {name: world.start(name) for name in "ab"}
    world.run({"a": 0.5, "b": 0.5})
    assert list(await world.items(request.param)) == ["a", "b"]
    return world, vmis, request.param


async def test_it_has_the_newest_samples(listed):
    world, _, selector = listed
    before = await world.items(selector)

    world.run({"a": 0.5, "b": 0.5}, until=75)

    assert (await world.items(selector))["a"]["timestamp"] > before["a"]["timestamp"]


async def test_it_gains_a_new_vm_and_loses_a_deleted_one(listed):
    world, _, selector = listed

    world.inventory.put_pod(("default", "a"), None)
    world.start("c")
    world.run({"b": 0.5, "c": 0.5}, until=120)

    assert list(await world.items(selector)) == ["b", "c"]


async def test_it_loses_a_vm_whose_samples_have_gone_stale(listed):
    world, _, selector = listed

    world.run({"b": 0.5}, until=135)

    assert list(await world.items(selector)) == ["b"]


async def test_it_follows_a_pod_that_leaves_its_group(listed):
    world, vmis, selector = listed

    world.put_pod(vmis["a"], "a", edit=lambda pod: pod["metadata"]["labels"].pop("kubevirt.io/vm"))

    items = await world.items(selector)
    labelled = [name for name in items if "kubevirt.io/vm" in items[name]["metadata"]["labels"]]
    assert labelled == ["b"] and ("a" in items) == (not selector)
