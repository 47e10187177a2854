"""Makes VMIs and launcher pods for replica sets and pools, and shares their work among them."""

import itertools
import math
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from vmi_metrics.adapter.sandbox import pki
from vmi_metrics.adapter.sandbox.api import Api, Json
from vmi_metrics.adapter.sandbox.kubevirt import crds, manifests, nodes, releases
from vmi_metrics.adapter.sandbox.kubevirt.guests import Guest
from vmi_metrics.adapter.sandbox.kubevirt.nodes import Node
from vmi_metrics.adapter.sandbox.threads import Loop

# A group's first VMs are past the five minutes in which the HPA distrusts a new pod.
SETTLED_AGE_SECONDS = 3600.0
NODE_LABEL = "kubernetes.io/hostname"


@dataclass
class _Fleet:
    key: tuple[str, str]
    guests: list[Guest] = field(default_factory=list)
    is_new: bool = True


class KubeVirt:
    def __init__(
        self, api: Api, time_scale: float, pool_versions: Sequence[str] = ("v1beta1", "v1alpha1")
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self.authority = pki.Authority("kubevirt-ca")
        self._api = api
        self._time_scale = time_scale
        self._fleets: dict[str, _Fleet] = {}  # By the group's UID.
        self._lock = threading.RLock()
        crds.install_core(api)
        if pool_versions:
            crds.install_pools(api, pool_versions)
        nodes.publish_authorities(api, self.authority)
        self.loop = Loop(self.reconcile, 0.3)

    def add_node(
        self, name: str, release: releases.Release = releases.V1_9, host: str = "127.0.0.1"
    ) -> Node:
        with self._lock:
            self.nodes[name] = Node(
                self._api, name, release, self.authority, self._time_scale, host
            )
            return self.nodes[name]

    def start_vm(self, namespace: str, name: str, template: Json, node: Node) -> Guest:
        """A VM that belongs to no group."""
        return Guest(
            self._api, (namespace, name), template, node, self._time_scale, SETTLED_AGE_SECONDS
        )

    def guests(self, namespace: str, group_name: str) -> list[Guest]:
        """Oldest first."""
        with self._lock:
            fleets = [each for each in self._fleets.values() if each.key == (namespace, group_name)]
            return [guest for fleet in fleets for guest in fleet.guests]

    def reconcile(self) -> None:
        with self._lock:
            groups = [
                *self._api.items("/apis/kubevirt.io/v1/virtualmachineinstancereplicasets"),
                *self._api.items("/apis/pool.kubevirt.io/v1alpha1/virtualmachinepools"),
            ]
            for uid in self._fleets.keys() - {each["metadata"]["uid"] for each in groups}:
                for guest in self._fleets[uid].guests:
                    guest.destroy()
                del self._fleets[uid]
            for group in groups:
                self._reconcile_group(group)

    def close(self) -> None:
        self.loop.close()
        for node in self.nodes.values():
            node.handler.close()

    def _reconcile_group(self, group: Json) -> None:
        metadata, wanted = group["metadata"], group["spec"].get("replicas", 1)
        key = (metadata["namespace"], metadata["name"])
        fleet = self._fleets.setdefault(metadata["uid"], _Fleet(key))
        while len(fleet.guests) < wanted:
            fleet.guests.append(self._start_member(group, fleet))
        while len(fleet.guests) > wanted:
            fleet.guests[-1].destroy()
            fleet.guests.pop()
        fleet.is_new = False
        _share(_work(group), [each for each in fleet.guests if not each.has_own_load])
        selector = ",".join(
            f"{k}={v}" for k, v in sorted(group["spec"]["selector"]["matchLabels"].items())
        )
        status = {"replicas": wanted, "readyReplicas": wanted, "labelSelector": selector}
        if group.get("status") != status:
            collection = f"/apis/{group['apiVersion']}/namespaces/{key[0]}/{group['kind'].lower()}s"
            self._api.patch(f"{collection}/{key[1]}/status", {"status": status})

    def _start_member(self, group: Json, fleet: _Fleet) -> Guest:
        namespace, group_name = fleet.key
        if group["kind"] == crds.POOL:
            template = group["spec"]["virtualMachineTemplate"]["spec"]["template"]
            taken = {each.key[1] for each in fleet.guests}
            name = next(
                each
                for index in itertools.count()
                if (each := f"{group_name}-{index}") not in taken
            )
            revision = {"kubevirt.io/vm-pool-revision-name": f"{group_name}-1"}
            marks: Json = {"labels": template.get("metadata", {}).get("labels", {}) | revision}
        else:
            template = group["spec"]["template"]
            name = group_name + "".join(random.choices("bcdfghjklmnpqrstvwxz2456789", k=5))
            marks = {"ownerReferences": [manifests.owner_reference(group)]}
        template = template | {"metadata": template.get("metadata", {}) | marks}
        pinned = self.nodes.get(template["spec"].get("nodeSelector", {}).get(NODE_LABEL))
        node = pinned or min(self.nodes.values(), key=lambda each: len(each.residents))
        age_seconds = SETTLED_AGE_SECONDS if fleet.is_new else 0.0
        return Guest(self._api, (namespace, name), template, node, self._time_scale, age_seconds)


def _work(group: Json) -> float:
    try:
        work = float(group["metadata"].get("annotations", {}).get(manifests.WORK, 0))
    except ValueError:
        return 0.0
    return work if math.isfinite(work) and work > 0 else 0.0


def _share(work_vcpus: float, guests: Sequence[Guest]) -> None:
    vcpus = sum(each.qemu.vcpus for each in guests)
    for guest in guests:
        if not guest.has_own_load:  # It may have been given one since the list was made.
            guest.run_at(min(1.0, work_vcpus / vcpus))
