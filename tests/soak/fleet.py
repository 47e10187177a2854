"""The VMs and HPAs of a soak, and the polls that record what is served for them."""

import time
from datetime import datetime

from tests.e2e import scenes
from tests.soak.invariants import Item, Poll
from vmi_metrics.adapter.sandbox.api import ApiError
from vmi_metrics.adapter.sandbox.kubevirt import releases

_RELEASES = (releases.V1_9, releases.V1_4, releases.V1_9, releases.V1_4, releases.V1_9)
# Both have a mean just under the HPA's 50%, so that one false zero among four costs a replica.
_UNEVEN_LOADS = (0.25, 0.41, 0.57, 0.73)
# While a VM restarts, only the HPA's tolerance holds its group, so the other three must read as
# the target: these groups have even loads, and no finished pods from migrations.
_EVEN_LOADS = (0.49,) * 4


class Fleet:
    def __init__(self, sandbox):
        kubevirt = sandbox.start_kubevirt()
        self.nodes = [kubevirt.add_node(f"node-{n}", each) for n, each in enumerate(_RELEASES)]
        self.scene = scenes.Scene(sandbox, "soak")
        self.guests, self.loads, self.polls = {}, {}, []
        self._cores_when_full = {}
        self.migrating = [
            *self._add_group("web", scenes.REPLICA_SET, 2, _UNEVEN_LOADS),
            *self._add_group("cache", scenes.POOL, 4, _UNEVEN_LOADS),
        ]
        self.restarting = [
            *self._add_group("queue", scenes.REPLICA_SET, 1, _EVEN_LOADS),
            *self._add_group("batch", scenes.POOL, 8, _EVEN_LOADS),
        ]

    def autoscale(self):
        for group in self.scene.groups:
            group.autoscale(least=1, most=len(group.guests))
        self.await_autoscalers()

    def await_autoscalers(self):
        """An HPA that reads nothing would never shrink its group."""
        for group in self.scene.groups:
            group.await_decision()

    def scaled_groups(self):
        """They start at their maximum, so any change of a spec began with a shrink."""
        generations = {
            group.name: self.scene.api.get(group.path)["metadata"]["generation"]
            for group in self.scene.groups
        }
        return [name for name, generation in generations.items() if generation > 1]

    def poll(self):
        began, items = time.time(), {}
        try:
            served = self.scene.served()
        except ApiError:
            served = {}
        for pod, metrics in served.items():
            vm = metrics["metadata"]["labels"]["vm.kubevirt.io/name"]
            if vm in self.guests:  # Another has replaced one that a shrink took.
                items.setdefault(vm, []).append(self._read(vm, pod, metrics))
        self.polls.append(Poll(began, time.time(), items))

    def _read(self, vm, pod, metrics):
        window = metrics["window"]
        minutes, _, seconds = window.removesuffix("s").rpartition("m")
        return Item(
            is_host=pod == self.guests[vm].pod,
            loads=tuple(
                scenes.total(metrics, key) / cores
                for key, cores in self._cores_when_full[vm].items()
            ),
            window_seconds=(
                float(minutes) / 1000 if not seconds else 60 * float(minutes or 0) + float(seconds)
            ),
            timestamp=datetime.fromisoformat(metrics["timestamp"]).timestamp(),
        )

    def _add_group(self, name, kind, vcpus, loads):
        group = self.scene.group(name, len(loads), kind=kind, template={"vcpus": vcpus})
        for guest, load in zip(group.guests, loads, strict=True):
            guest.set_load(load)
            vm = guest.key[1]
            self.guests[vm], self.loads[vm] = guest, load
            self._cores_when_full[vm] = {"cpu": self._requested_cores(guest), "guest-cpu": vcpus}
        return group.guests

    def _requested_cores(self, guest):
        spec = self.scene.api.get(guest.pod_path())["spec"]
        sidecars = [each for each in spec["initContainers"] if "restartPolicy" in each]
        return sum(
            scenes.number(each["resources"]["requests"]["cpu"])
            for each in (*spec["containers"], *sidecars)
        )
