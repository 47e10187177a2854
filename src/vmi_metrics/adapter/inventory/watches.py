"""Keeps an inventory current."""

import logging
from functools import partial
from typing import Any

from vmi_metrics.adapter.core.records import Group, GroupKind, Key
from vmi_metrics.adapter.inventory import kinds
from vmi_metrics.adapter.inventory.store import Inventory
from vmi_metrics.apiservice.kube.client import KubeClient
from vmi_metrics.apiservice.kube.watch import Watch

log = logging.getLogger(__name__)


def for_inventory(client: KubeClient, inventory: Inventory) -> list[Watch[Any]]:
    return [
        Watch(client, kinds.LAUNCHERS, inventory.put_pod),
        Watch(client, kinds.VMIS, inventory.put_vmi),
        *(
            Watch(client, collection, partial(put_group, inventory, kind))
            for kind, collection in kinds.GROUPS.items()
        ),
    ]


def put_group(inventory: Inventory, kind: GroupKind, key: Key, group: Group | None) -> None:
    """Stores the group, and logs each bad annotation when it first appears."""
    former = inventory.groups.by_key.get((kind, key))
    known = former.policy.problems if former else ()
    for problem in group.policy.problems if group else ():
        if problem not in known:
            log.warning("ignoring an annotation of %s: %s: %s", group, *problem)
    inventory.put_group(kind, key, group)
