"""Stands in for the kubelet and the workload controllers, for the adapter's Deployment and Jobs."""

import signal
import threading
import time

from vmi_metrics.adapter.sandbox.api import Json
from vmi_metrics.adapter.sandbox.balancer import Balancer
from vmi_metrics.adapter.sandbox.containers import Container, Replica
from vmi_metrics.adapter.sandbox.control_plane import ControlPlane
from vmi_metrics.adapter.sandbox.threads import Loop

NAMESPACE = "vmi-metrics"
NAME = "vmi-metrics-adapter"
DEPLOYMENT_PATH = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{NAME}"
SERVICE_PATH = f"/api/v1/namespaces/{NAMESPACE}/services/{NAME}"
_JOBS_PATH = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"


class Kubelet:
    def __init__(self, plane: ControlPlane) -> None:
        self.replicas: list[Replica] = []
        self.retired: list[Replica] = []  # Draining, or dead.
        self.ready: list[Replica] = []
        self.jobs: dict[str, Container] = {}  # The latest of each name.
        self._plane = plane
        self._job_uids: set[str] = set()
        self._balancer: Balancer | None = None
        self._lock = threading.Lock()
        self.loop = Loop(self._step, 0.25)

    def is_rolled_out(self) -> bool:
        deployment = self._plane.api.find(DEPLOYMENT_PATH) or {}
        spec = deployment.get("spec", {})
        with self._lock:
            return len(self.ready) == len(self.replicas) == spec.get("replicas") and all(
                each.template == spec["template"] and each.is_ready() for each in self.replicas
            )

    def close(self) -> None:
        self.loop.close()
        if self._balancer:
            self._balancer.close()

    def _step(self) -> None:
        with self._lock:
            self.retired += [
                each for each in self.replicas if each.process.popen.poll() is not None
            ]
            self.replicas = [each for each in self.replicas if each not in self.retired]
            self.ready = [each for each in self.replicas if each.is_ready()]
            self._route()
            self._run_deployment()
        self._run_jobs()

    def _route(self) -> None:
        service = self._plane.api.find(SERVICE_PATH)
        address = service and (service["spec"]["clusterIP"], service["spec"]["ports"][0]["port"])
        if self._balancer and self._balancer.address != address:
            self._balancer.route_to([])
            self._balancer.close()
            self._balancer = None
        if service:
            self._balancer = self._balancer or Balancer(self._plane.api, service)
            self._balancer.route_to([each.port for each in self.ready])

    def _run_deployment(self) -> None:
        deployment = self._plane.api.find(DEPLOYMENT_PATH)
        if deployment is None:
            self._retire(self.replicas)
            return
        wanted, template = deployment["spec"]["replicas"], deployment["spec"]["template"]
        current = [each for each in self.replicas if each.template == template]
        for _ in range(wanted - len(current)):
            self.replicas.append(Replica(self._plane, NAMESPACE, template))
        ready = [each for each in current if each in self.ready]
        if len(ready) >= wanted:
            self._retire([each for each in self.replicas if each not in ready[:wanted]])
        counts = dict.fromkeys(("readyReplicas", "availableReplicas"), len(ready[:wanted]))
        status = counts | {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": wanted,
            "updatedReplicas": wanted,
        }
        if any(deployment["status"].get(key, 0) != value for key, value in status.items()):
            available = {"type": "Available", "status": str(len(ready) >= wanted)}
            self._plane.api.patch(
                f"{DEPLOYMENT_PATH}/status", {"status": status | {"conditions": [available]}}
            )

    def _retire(self, replicas: list[Replica]) -> None:
        # As in a cluster, the signal comes first and the endpoints follow a moment later.
        for replica in replicas:
            replica.process.popen.send_signal(signal.SIGTERM)
        self.retired += replicas
        self.replicas = [each for each in self.replicas if each not in self.retired]

    def _run_jobs(self) -> None:
        for job in self._plane.api.items(_JOBS_PATH):
            name, uid = job["metadata"]["name"], job["metadata"]["uid"]
            if uid not in self._job_uids:
                self.jobs[name] = Container(self._plane, NAMESPACE, job["spec"]["template"])
                self._job_uids.add(uid)
            exit_code = self.jobs[name].process.popen.poll()
            if exit_code is not None and not job["status"].get("conditions"):
                self._plane.api.patch(
                    f"{_JOBS_PATH}/{name}/status", {"status": _job_status(exit_code)}
                )


def _job_status(exit_code: int) -> Json:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    types = ("FailureTarget", "Failed") if exit_code else ("SuccessCriteriaMet", "Complete")
    outcome = {"failed": 1} if exit_code else {"succeeded": 1, "completionTime": now}
    return {
        "startTime": now,
        "conditions": [{"type": each, "status": "True"} for each in types],
        **outcome,
    }
