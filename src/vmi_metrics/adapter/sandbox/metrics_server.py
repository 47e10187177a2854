"""A stand-in for metrics-server. It checks callers with real token and access reviews."""

import json
import threading
import time
from typing import Literal
from urllib.parse import urlsplit

from vmi_metrics.adapter.sandbox import pki
from vmi_metrics.adapter.sandbox.api import Json
from vmi_metrics.adapter.sandbox.balancer import Balancer
from vmi_metrics.adapter.sandbox.control_plane import ControlPlane
from vmi_metrics.adapter.sandbox.processes import free_port
from vmi_metrics.adapter.sandbox.threads import Exchange, HttpsServer

API_SERVICE_PATH = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"
_ROOT = "/apis/metrics.k8s.io/v1beta1"
_KINDS = {"pods": "PodMetrics", "nodes": "NodeMetrics"}

Fault = Literal["down", "slow", "rubbish", "bad-item"]


class MetricsServer:
    """Lists every Running pod, launchers too, at `pod_cpu` a pod, and the node `node-a`."""

    def __init__(self, plane: ControlPlane) -> None:
        self.fault: Fault | None = None
        self.pod_cpu = "150m"
        self.callers: list[str] = []  # Of each reviewed token, in order.
        self.authority = pki.Authority("metrics-server-ca")
        self._plane = plane
        self._closing = threading.Event()
        tls = self.authority.server_context("127.0.0.1")
        tls.load_verify_locations(cadata=plane.front_proxy_authority.pem.decode())
        tls.verify_mode = tls.verify_mode.CERT_OPTIONAL
        self._server = HttpsServer(tls, self._answer)
        self.url = f"https://127.0.0.1:{self._server.port}"
        ports = [{"name": "https", "port": free_port()}]
        self._service = plane.api.apply(
            "/api/v1/namespaces/kube-system/services",
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": "metrics-server"},
                "spec": {"ports": ports},
            },
        )
        self._balancer = Balancer(plane.api, self._service)
        self._balancer.route_to([self._server.port])

    def register(self, annotations: dict[str, str] | None = None) -> Json:
        """Makes it the owner of `metrics.k8s.io`, as its own manifest does."""
        self._plane.api.delete(API_SERVICE_PATH)
        port = self._service["spec"]["ports"][0]["port"]
        spec = {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": True,
            "service": {"namespace": "kube-system", "name": "metrics-server", "port": port},
        }
        collection, _, name = API_SERVICE_PATH.rpartition("/")
        metadata = {"name": name, "annotations": annotations or {}}
        return self._plane.api.create(collection, {"metadata": metadata, "spec": spec})

    def close(self) -> None:
        self._closing.set()
        self._balancer.close()
        self._server.close()

    def _answer(self, exchange: Exchange) -> None:
        if self.fault == "slow":
            self._closing.wait(30)
        if self.fault in {"down", "slow"}:
            exchange.close_connection = True
        elif self.fault == "rubbish":
            exchange.reply(200, b"<html>\x1b[2J not JSON")
        else:
            code, body = self._route(exchange)
            status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
            exchange.reply(
                code, json.dumps(body or status).encode(), {"Content-Type": "application/json"}
            )

    def _route(self, exchange: Exchange) -> tuple[int, Json | None]:
        url = urlsplit(exchange.path)
        if url.path == _ROOT:
            resources = [
                {
                    "name": name,
                    "singularName": "",
                    "namespaced": name == "pods",
                    "kind": kind,
                    "verbs": ["get", "list"],
                }
                for name, kind in _KINDS.items()
            ]
            version = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _ROOT[6:]}
            return 200, version | {"resources": resources}
        parts = url.path.removeprefix(f"{_ROOT}/").split("/")
        namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" else ("", parts)
        resource, name = [*parts, ""][:2]
        if resource not in _KINDS:
            return 404, None
        verb = "get" if name else "list"
        access = {
            "group": "metrics.k8s.io",
            "resource": resource,
            "verb": verb,
            "namespace": namespace,
        }
        if refusal := self._refusal(exchange, access):
            return refusal, None
        items = self._pods(namespace, url.query) if resource == "pods" else [self._node()]
        head = {"kind": _KINDS[resource], "apiVersion": _ROOT[6:]}
        if name:
            found = [head | each for each in items if each["metadata"]["name"] == name]
            return (200, found[0]) if found else (404, None)
        return 200, head | {"kind": f"{head['kind']}List", "metadata": {}, "items": items}

    def _refusal(self, exchange: Exchange, access: Json) -> int | None:
        if exchange.connection.getpeercert():
            return None  # The aggregator, which has authorized its caller.
        api, token = (
            self._plane.api,
            exchange.headers.get("Authorization", "").removeprefix("Bearer "),
        )
        review = token and api.create(
            "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}}
        )
        if not review or not review["status"].get("authenticated"):
            return 401
        user = review["status"]["user"]
        self.callers.append(user["username"])
        spec = {"user": user["username"], "groups": user["groups"], "resourceAttributes": access}
        decision = api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return None if decision["status"]["allowed"] else 403

    def _pods(self, namespace: str, query: str) -> list[Json]:
        scope = f"/namespaces/{namespace}" if namespace else ""
        items = [
            _measured({key: pod["metadata"].get(key) for key in ("name", "namespace", "labels")})
            | {
                "containers": [
                    {
                        "name": pod["spec"]["containers"][0]["name"],
                        "usage": {"cpu": self.pod_cpu, "memory": "64Mi"},
                    }
                ]
            }
            for pod in self._plane.api.items(f"/api/v1{scope}/pods?{query}")
            if pod["status"]["phase"] == "Running"
        ]
        if self.fault == "bad-item":
            items.append(_measured({"name": "bad", "namespace": namespace}) | {"window": "15"})
        return items[::-1]  # So that a caller that needs an order must sort.

    def _node(self) -> Json:
        return _measured({"name": "node-a"}) | {"usage": {"cpu": "1200m", "memory": "2Gi"}}


def _measured(metadata: Json) -> Json:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"metadata": metadata, "timestamp": now, "window": "15s"}
