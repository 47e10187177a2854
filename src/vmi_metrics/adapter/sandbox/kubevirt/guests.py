"""One simulated VM, and everything that can happen to it."""

import threading
import time
import uuid

from vmi_metrics.adapter.sandbox.api import Api, Json
from vmi_metrics.adapter.sandbox.kubevirt import manifests
from vmi_metrics.adapter.sandbox.kubevirt.nodes import Node, Resident
from vmi_metrics.adapter.sandbox.kubevirt.qemu import Qemu


class Guest:
    pod: str  # The name of the pod that hosts it.
    qemu: Qemu
    resident: Resident
    _vmi: Json

    def __init__(
        self,
        api: Api,
        key: tuple[str, str],
        template: Json,
        node: Node,
        time_scale: float,
        age_seconds: float,
    ) -> None:
        """Boots at once. With an age, it looks as if it had been running that long."""
        self.key = key
        self.node = node
        self.vmi_path = f"/apis/kubevirt.io/v1/namespaces/{key[0]}/virtualmachineinstances/{key[1]}"
        self.pods: list[str] = []  # Names of all that it owns.
        self.has_own_load = False
        self._api = api
        self._template = template
        self._time_scale = time_scale
        self._load = (0.0, 0.0)
        self._is_paused = False
        self._target: tuple[Node, str] | None = None
        self._lock = threading.RLock()
        self._boot(age_seconds, used_seconds=age_seconds / 10)

    def pod_path(self, name: str | None = None) -> str:
        return f"/api/v1/namespaces/{self.key[0]}/pods/{name or self.pod}"

    def set_load(self, load: float, steal: float = 0.0) -> None:
        """From now on it takes no share of its group's work."""
        self.has_own_load = True
        self.run_at(load, steal)

    def run_at(self, load: float, steal: float = 0.0) -> None:
        with self._lock:
            self._load = (load, steal)
            self.qemu.set_load(time.monotonic(), *((0.0, 0.0) if self._is_paused else self._load))

    def set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self.run_at(*self._load)
        self.set_ready(not is_paused)

    def set_ready(self, is_ready: bool = True) -> None:
        self._api.patch(
            f"{self.pod_path()}/status", {"status": manifests.ready_condition(is_ready)}
        )

    def plug(self, vcpus: int) -> None:
        self.qemu.plug(time.monotonic(), vcpus)
        topology = {"sockets": vcpus}
        patch = {"spec": {"domain": {"cpu": topology}}, "status": {"currentCPUTopology": topology}}
        self._vmi = self._api.patch(self.vmi_path, patch)

    def restart(self, used_seconds: float = 0.0) -> None:
        """As a pool does it: the same name and node, but a new VMI, pod and process."""
        self.destroy()
        self._boot(0.0, used_seconds)

    def shut_down(self) -> None:
        self.node.residents.pop(self.key, None)
        self._api.patch(self.vmi_path, {"status": {"phase": "Succeeded"}})
        self._finish_pod(self.pod, "Succeeded")

    def destroy(self) -> None:
        self.node.residents.pop(self.key, None)
        self._api.delete(self.vmi_path)
        while self.pods:
            self._api.delete(self.pod_path(self.pods[-1]))
            self.pods.pop()

    def begin_migration(self, target: Node) -> str:
        """Starts the target pod, not yet Ready, and returns its name."""
        manifest = manifests.launcher(self._vmi, target.name, target.release)
        manifest["metadata"]["labels"]["kubevirt.io/migrationJobUID"] = str(uuid.uuid4())
        self._target = (target, self._create_pod(manifest, is_ready=False))
        return self._target[1]

    def finish_migration(self, *, is_ready: bool = True, source_lingers: bool = False) -> None:
        """A source that lingers stays Running, and its handler goes on reporting the VM."""
        assert self._target, "no migration has begun"
        source_node, source_pod = self.node, self.pod
        with self._lock:
            (self.node, self.pod), self._target = self._target, None
            self.qemu.set_load(time.monotonic(), 0.0)
            self._start_qemu(0.0)
        if not source_lingers:
            source_node.residents.pop(self.key, None)
        moved = {
            "metadata": {"labels": {"kubevirt.io/nodeName": self.node.name}},
            "status": {"nodeName": self.node.name},
        }
        self._vmi = self._api.patch(self.vmi_path, moved)
        if is_ready:
            self.set_ready()
        if not source_lingers:
            self._finish_pod(source_pod, "Succeeded")

    def fail_migration(self, *, target_lingers: bool = False) -> None:
        assert self._target, "no migration has begun"
        (_node, pod), self._target = self._target, None
        if not target_lingers:
            self._finish_pod(pod, "Failed")

    def migrate(self, target: Node) -> None:
        self.begin_migration(target)
        self.finish_migration()

    def _boot(self, age_seconds: float, used_seconds: float) -> None:
        manifest = manifests.vmi(self.key[1], self._template, self.node.name, age_seconds)
        self._vmi = self._api.create(self.vmi_path.rpartition("/")[0], manifest)
        launcher = manifests.launcher(self._vmi, self.node.name, self.node.release)
        self.pod = self._create_pod(launcher, is_ready=True, age_seconds=age_seconds)
        self._start_qemu(used_seconds)

    def _start_qemu(self, used_seconds: float) -> None:
        spec = self._vmi["spec"]
        self.qemu = Qemu(
            manifests.vcpus_of(spec),
            self.node.release,
            time.monotonic(),
            time_scale=self._time_scale,
            used_seconds=used_seconds,
            has_balloon=spec["domain"].get("devices", {}).get("autoattachMemBalloon", True),
        )
        self.run_at(*self._load)
        self.resident = Resident(self.qemu.read, dict(self._vmi["metadata"]["labels"]))
        self.node.residents[self.key] = self.resident

    def _create_pod(self, manifest: Json, *, is_ready: bool, age_seconds: float = 0.0) -> str:
        name: str = self._api.create(f"/api/v1/namespaces/{self.key[0]}/pods", manifest)[
            "metadata"
        ]["name"]
        self.pods.append(name)
        status = manifests.running_status(is_ready=is_ready, age_seconds=age_seconds)
        self._api.patch(f"{self.pod_path(name)}/status", status)
        return name

    def _finish_pod(self, name: str, phase: str) -> None:
        status = {"phase": phase, **manifests.ready_condition(is_ready=False)}
        self._api.patch(f"{self.pod_path(name)}/status", {"status": status})
