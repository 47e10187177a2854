"""Nodes, each with a virt-handler pod, and the CA that vouches for those."""

import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from vmi_metrics.adapter.sandbox import pki
from vmi_metrics.adapter.sandbox.api import Api
from vmi_metrics.adapter.sandbox.kubevirt import manifests, pages
from vmi_metrics.adapter.sandbox.kubevirt.handler import Handler
from vmi_metrics.adapter.sandbox.kubevirt.qemu import Stats
from vmi_metrics.adapter.sandbox.kubevirt.releases import Release

NAMESPACE = "kubevirt"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def publish_authorities(api: Api, *authorities: pki.Authority) -> None:
    api.ensure_namespace(NAMESPACE)
    data = {"ca-bundle": b"".join(each.pem for each in authorities).decode()}
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kubevirt-ca"},
        "data": data,
    }
    api.apply(f"/api/v1/namespaces/{NAMESPACE}/configmaps", config_map)


def handler_tls(authority: pki.Authority) -> ssl.SSLContext:
    return authority.server_context("virt-handler", f"virt-handler.{NAMESPACE}.svc")


def create_handler_pod(api: Api, node: str, host: str, port: int) -> str:
    """Returns its path."""
    path = f"{_PODS}/{api.create(_PODS, manifests.handler_pod(node, port))['metadata']['name']}"
    api.patch(
        f"{path}/status", {"status": {"phase": "Running", "podIP": host, "podIPs": [{"ip": host}]}}
    )
    return path


@dataclass
class Resident:
    """A domain that a node's handler knows."""

    read: Callable[[float], Stats]  # Given the monotonic time.
    labels: dict[str, str]
    vcpu_state: str = "running"
    is_reported: bool = True


class Node:
    def __init__(
        self,
        api: Api,
        name: str,
        release: Release,
        authority: pki.Authority,
        time_scale: float,
        host: str,
    ) -> None:
        self.name = name
        self.residents: dict[tuple[str, str], Resident] = {}
        self._api = api
        self._time_scale = time_scale
        self._host = host
        self._start_handler(release, handler_tls(authority))

    def upgrade(self, release: Release) -> None:
        """Replaces the handler. Running launchers keep their release, and so their cache."""
        self.remove()
        self._start_handler(release, self.handler.server.tls)

    def remove(self) -> None:
        self._api.delete(self.pod_path)
        self.handler.close()

    def _start_handler(self, release: Release, tls: ssl.SSLContext) -> None:
        self.release = release
        self.handler: Handler = Handler(tls, self._page, self._host)
        self.handler.reply_delay_seconds = release.scrape_seconds * self._time_scale
        self.pod_path: str = create_handler_pod(
            self._api, self.name, self._host, self.handler.server.port
        )

    def _page(self) -> bytes:
        now = time.monotonic()
        domains = [
            pages.Domain(*key, resident.read(now), resident.labels, resident.vcpu_state)
            for key, resident in list(self.residents.items())
            if resident.is_reported
        ]
        return pages.render(self.release, self.name, domains)
