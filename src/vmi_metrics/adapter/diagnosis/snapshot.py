"""What `doctor` could read of the cluster. Every check is a pure function of this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from vmi_metrics.adapter.core import names, usage
from vmi_metrics.adapter.core.records import CpuMode, Group, GroupKind, Key
from vmi_metrics.adapter.core.reports import GuestReport, SourceReport
from vmi_metrics.adapter.diagnosis.autoscalers import Autoscaler
from vmi_metrics.adapter.inventory.store import Inventory
from vmi_metrics.apiservice import api_services
from vmi_metrics.apiservice.api_services import Service
from vmi_metrics.apiservice.kube.client import Json


class Part(StrEnum):
    """Each is read on its own, since the caller may have the right to only some."""

    API_SERVICES = "get apiservices"
    AUTOSCALERS = "list horizontalpodautoscalers"
    GROUPS = "list virtualmachineinstancereplicasets and virtualmachinepools"
    PODS = "list pods"
    VMIS = "list virtualmachineinstances"
    GUESTS = f"list guestmetrics.{names.OWN_GROUP}"
    SOURCES = f"list sources.{names.OWN_GROUP}"


@dataclass(frozen=True)
class OtherPod:
    """A pod that is not a launcher."""

    name: str
    labels: dict[str, str]


@dataclass
class Snapshot:
    now_epoch: float
    forbidden: set[Part] = field(default_factory=set)
    unanswered: dict[Part, str] = field(default_factory=dict)  # By the adapter, with the error.
    api_services: dict[str, Json] = field(default_factory=dict)  # Those that exist, by name.
    call_errors: dict[str, str] = field(default_factory=dict)  # By APIService.
    service_port: int | None = None  # None if our Service is absent, or not ours to read.
    is_service_absent: bool = False
    autoscalers: list[Autoscaler] = field(default_factory=list)
    inventory: Inventory = field(default_factory=Inventory)
    other_pods: dict[str, list[OtherPod]] = field(default_factory=dict)  # By namespace.
    guests: list[GuestReport] = field(default_factory=list)
    sources: list[SourceReport] = field(default_factory=list)

    @property
    def service(self) -> Service:
        own = api_services.owner(self.api_services.get(names.OWN_API_SERVICE, {}))
        return own or Service(names.DEFAULT_NAMESPACE, names.DEFAULT_SERVICE_NAME)

    @property
    def groups(self) -> list[Group]:
        return [group for _key, group in sorted(self.inventory.groups.by_key.items())]

    def is_ours(self, api_service_name: str) -> bool:
        return api_services.owner(self.api_services.get(api_service_name, {})) == self.service

    def is_anothers(self, api_service_name: str) -> bool:
        return api_service_name in self.api_services and not self.is_ours(api_service_name)

    def scaled_groups(self) -> Iterator[tuple[Autoscaler, Group]]:
        for scaler in self.autoscalers:
            if scaler.group_key and (group := self.inventory.groups.by_key.get(scaler.group_key)):
                yield scaler, group

    def guests_of(self, group: Group) -> list[GuestReport]:
        return self._guests_by_group.get((group.kind, group.key), [])

    def mode_of(self, group: Group) -> CpuMode:
        """Only the adapter knows its own --cpu-mode. While it is down, assume the default."""
        served = next((each.cpu_mode for each in self.guests_of(group)), CpuMode.AUTO)
        return usage.effective_mode(served, group, None)

    @cached_property
    def _guests_by_group(self) -> dict[tuple[GroupKind, Key], list[GuestReport]]:
        found: dict[tuple[GroupKind, Key], list[GuestReport]] = {}
        for guest in self.guests:
            if guest.group:
                key = (guest.metadata.namespace, guest.group.name)
                found.setdefault((guest.group.kind, key), []).append(guest)
        return found
