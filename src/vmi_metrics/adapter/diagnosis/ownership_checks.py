"""Whether each API that matters is registered, and to us."""

from collections.abc import Iterator

from vmi_metrics.adapter.core import names
from vmi_metrics.adapter.core.names import Api
from vmi_metrics.adapter.diagnosis.autoscalers import Metric
from vmi_metrics.adapter.diagnosis.findings import Command, Finding, some
from vmi_metrics.adapter.diagnosis.snapshot import Snapshot
from vmi_metrics.apiservice import api_services, takeover

_HTTPS_PORT = 443
_SIDE_BY_SIDE = "use a custom or external metric instead (docs/troubleshooting.md)"


def missing(snapshot: Snapshot) -> Iterator[Finding]:
    if names.OWN_API_SERVICE not in snapshot.api_services:
        yield _unregistered(snapshot)
    for api in Api:
        readers = _readers(snapshot, api)
        for name in api.api_services:
            if name in snapshot.api_services:
                continue
            if readers and name == api.api_services[0]:
                cause = f"it does not exist, so there is no metric for the HPA {some(readers)}"
            elif _is_partly_ours(snapshot, api):
                cause = f"it does not exist, though another version of {api.group} is ours"
            else:
                continue
            yield Finding(f"APIService {name}", cause, "Register it.", [register(snapshot, api)])


def reverted(snapshot: Snapshot) -> Iterator[Finding]:
    for api in Api:
        if _is_reverted(snapshot, api):
            name = api.api_services[0]
            yield Finding(
                f"APIService {name}",
                f"the takeover was undone, and it belongs to {_owner(snapshot, name)} again",
                "Stop whatever applies that owner's manifest, then take it over again. On AKS, "
                f"GKE and OpenShift nothing stops it: {_SIDE_BY_SIDE}.",
                [register(snapshot, api)],
            )


def foreign(snapshot: Snapshot) -> Iterator[Finding]:
    for api in Api:
        name, readers = api.api_services[0], _readers(snapshot, api, of_guests_only=True)
        if readers and snapshot.is_anothers(name) and not _is_reverted(snapshot, api):
            yield Finding(
                f"APIService {name}",
                f"it belongs to {_owner(snapshot, name)}, so the HPA {some(readers)} does not "
                "read its guests",
                "Take it over, or point the HPA at one of our APIs that has no other owner.",
                [register(snapshot, api)],
            )


def split(snapshot: Snapshot) -> Iterator[Finding]:
    read_by_hpas, newer = Api.RESOURCE.api_services
    if snapshot.is_ours(read_by_hpas) and snapshot.is_anothers(newer):
        yield Finding(
            f"APIService {newer}",
            f"it belongs to {_owner(snapshot, newer)} while {read_by_hpas} is ours, so a client "
            "that prefers v1 reads whole pods and not guests",
            "Take it over too.",
            [register(snapshot, Api.RESOURCE)],
        )


def register(snapshot: Snapshot, api: Api | None) -> Command:
    """Every `register` also mends our own API. For that alone, pass no API."""
    in_use = [each for each in Api if _is_partly_ours(snapshot, each)]
    wanted = [each for each in Api if _readers(snapshot, each, of_guests_only=True)]
    chosen = api or [*in_use, *wanted, Api.RESOURCE][0]
    service, port = snapshot.service, snapshot.service_port or _registered_port(snapshot)
    flags = {
        f"--api={chosen}": True,
        # Mending our own API is no reason to offer the displacing of another owner.
        "--take-over": api is not None and any(map(snapshot.is_anothers, api.api_services)),
        f"--namespace={service.namespace}": service.namespace != names.DEFAULT_NAMESPACE,
        f"--service-name={service.name}": service.name != names.DEFAULT_SERVICE_NAME,
        f"--service-port={port}": port != _HTTPS_PORT,
    }
    return ("vmi-metrics-adapter", "register", *(flag for flag, holds in flags.items() if holds))


def _unregistered(snapshot: Snapshot) -> Finding:
    cause, fix = "it does not exist, so the adapter is not registered", "Register the adapter."
    if snapshot.is_service_absent:
        cause += f", and there is no Service {snapshot.service}"
        fix = "Install the adapter, then register it; add --namespace if it runs elsewhere."
    return Finding(f"APIService {names.OWN_API_SERVICE}", cause, fix, [register(snapshot, None)])


def _readers(snapshot: Snapshot, api: Api, *, of_guests_only: bool = False) -> list[str]:
    return [
        "/".join(scaler.key)
        for scaler in snapshot.autoscalers
        if (scaler.group_key or api is not Api.RESOURCE)
        and any(
            each.api is api and (_is_of_guests(each) or not of_guests_only)
            for each in scaler.metrics
        )
    ]


def _is_of_guests(metric: Metric) -> bool:
    """metrics-server gives a fair answer for memory and for an AverageValue of CPU."""
    return metric.is_cpu_utilization or metric.name not in {"cpu", "memory"}


def _is_partly_ours(snapshot: Snapshot, api: Api) -> bool:
    return any(map(snapshot.is_ours, api.api_services))


def _is_reverted(snapshot: Snapshot, api: Api) -> bool:
    # An owner that replaces the whole object wipes our annotation, but leaves our other version.
    name = api.api_services[0]
    return snapshot.is_anothers(name) and (
        takeover.was_reverted(snapshot.api_services[name]) or _is_partly_ours(snapshot, api)
    )


def _owner(snapshot: Snapshot, name: str) -> str:
    return str(api_services.owner(snapshot.api_services[name]) or "kube-apiserver itself")


def _registered_port(snapshot: Snapshot) -> int:
    ours = (each for name, each in snapshot.api_services.items() if snapshot.is_ours(name))
    return next((each["spec"]["service"].get("port", _HTTPS_PORT) for each in ours), _HTTPS_PORT)
