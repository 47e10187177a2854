"""APIService objects: whom they point at, and what they trust."""

import base64
from dataclasses import dataclass

from vmi_metrics.apiservice.kube import objects
from vmi_metrics.apiservice.kube.client import Json

API_PATH = "/apis/apiregistration.k8s.io/v1"
COLLECTION = objects.Collection("apiservices", (API_PATH,), objects.whole)


@dataclass(frozen=True)
class Service:
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def hosts(self) -> list[str]:
        """The aggregator verifies the first."""
        host = f"{self.name}.{self.namespace}.svc"
        return [host, f"{host}.cluster.local"]

    @property
    def secret_name(self) -> str:
        return f"{self.name}-tls"

    @property
    def secret_path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/secrets/{self.secret_name}"


def path(name: str) -> str:
    return f"{API_PATH}/apiservices/{name}"


def owner(api_service: Json) -> Service | None:
    """None where kube-apiserver serves the API itself."""
    service = api_service.get("spec", {}).get("service")
    return Service(service.get("namespace", ""), service.get("name", "")) if service else None


def ca_bundle_pem(api_service: Json) -> bytes:
    return base64.b64decode(api_service["spec"].get("caBundle") or "")


def why_unavailable(api_service: Json) -> str | None:
    for condition in api_service.get("status", {}).get("conditions") or ():
        if condition["type"] == "Available":
            cause = f"{condition.get('reason')}: {condition.get('message')}"
            return None if condition["status"] == "True" else cause
    return "it has not been probed yet"
