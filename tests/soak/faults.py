"""Each round causes its faults, waits until their cause is gone, and returns the outages."""

import http.client
import json
import time
from contextlib import closing

from tests.soak.invariants import Outage
from vmi_metrics.adapter.sandbox.errors import wait_for

_SILENCE_LIMIT_SECONDS = 70


class Faults:
    def __init__(self, sandbox, fleet, silencer, chance):
        self._sandbox, self._fleet, self._silencer, self._chance = sandbox, fleet, silencer, chance
        self._window_seconds = 60 * sandbox.time_scale
        self._everyone = frozenset(fleet.guests)

    def restart_api_server(self):
        began, plane = time.time(), self._sandbox.plane
        restarts = self._watch_metric("restarts_total")
        plane.apiserver.stop()
        plane.start_apiserver()
        self._await_watches(restarts, 30)
        return [Outage("kube-apiserver restarted", self._everyone, began, time.time())]

    def silence_watches(self):
        """VMs move and history is compacted meanwhile, so a watch has something to catch up on."""
        began, restarts = time.time(), self._watch_metric("restarts_total")
        self._silencer.silence()
        self.move_vms()
        self._await_watches(restarts, _SILENCE_LIMIT_SECONDS + 15)
        return [Outage("watches silenced", self._everyone, began, time.time())]

    def kill_adapter(self):
        began, kubelet = time.time(), self._sandbox.kubelet
        (victim,) = kubelet.replicas
        victim.process.stop()
        wait_for(
            lambda: any(each.is_ready() for each in kubelet.replicas if each is not victim),
            "a new adapter to be Ready",
            60 + self._window_seconds,
        )
        return [Outage("adapter killed", self._everyone, began, time.time())]

    def break_handlers(self):
        """For longer than a window, so that their VMs lose their values."""
        began = time.time()
        occupied = [each for each in self._fleet.nodes if each.residents]
        victims = dict(
            zip(("stall", "reset", "flood"), self._chance.sample(occupied, 3), strict=True)
        )
        for fault, node in victims.items():
            node.handler.fault = fault
        time.sleep(self._window_seconds * self._chance.uniform(1.05, 1.4))
        for node in victims.values():
            node.handler.fault = None
        return [
            Outage(
                f"handler {fault}", frozenset(vm for _, vm in node.residents), began, time.time()
            )
            for fault, node in victims.items()
        ]

    def move_vms(self):
        return [self._migrate(), self._restart(), self._compact_etcd()]

    def _migrate(self):
        guest = self._chance.choice(self._fleet.migrating)
        guest.begin_migration(
            self._chance.choice([n for n in self._fleet.nodes if n != guest.node])
        )
        time.sleep(self._window_seconds * self._chance.uniform(0.1, 0.3))
        began = time.time()
        guest.finish_migration()
        return Outage("VM migrated", frozenset([guest.key[1]]), began, time.time())

    def _restart(self):
        began, guest = time.time(), self._chance.choice(self._fleet.restarting)
        guest.restart()
        return Outage("VM restarted", frozenset([guest.key[1]]), began, time.time())

    def _compact_etcd(self):
        began = time.time()
        revision = self._ask_etcd("range", {"key": "AA=="})["header"]["revision"]
        self._ask_etcd("compaction", {"revision": revision, "physical": True})
        return Outage("etcd compacted", frozenset(), began, time.time())

    def _ask_etcd(self, call, body):
        port = self._sandbox.plane.etcd_port
        return json.loads(_fetch(port, "POST", f"/v3/kv/{call}", json.dumps(body)))

    def _await_watches(self, restarts_before, seconds):
        def are_back():
            restarts = self._watch_metric("restarts_total")
            have_ended = all(restarts[name] > count for name, count in restarts_before.items())
            return have_ended and all(self._watch_metric("up").values())

        wait_for(are_back, "the adapter's watches to be back", seconds)

    def _watch_metric(self, name):
        (replica,) = self._sandbox.kubelet.replicas
        lines = _fetch(replica.metrics_port, "GET", "/metrics").splitlines()
        found = [each for each in lines if each.startswith(f"vmi_metrics_watch_{name}{{")]
        assert found, f"the adapter has no vmi_metrics_watch_{name}"
        return {line.split('"')[1]: float(line.split()[-1]) for line in found}


def _fetch(port, method, path, body=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        text = response.read().decode()
    assert response.status == 200, f"{path}: {text}"
    return text
