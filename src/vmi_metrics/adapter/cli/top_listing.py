"""What `top` shows: VMs in the order asked for, and each group beside its HPA."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

import msgspec

from vmi_metrics.adapter.core.records import GroupKind, Key
from vmi_metrics.adapter.core.reports import GuestReport
from vmi_metrics.adapter.diagnosis.autoscalers import Autoscaler
from vmi_metrics.apiservice.kube.client import Json


class SortKey(StrEnum):
    NAME = "name"
    GROUP = "group"
    NODE = "node"
    CPU = "cpu"
    CORES = "cores"
    STEAL = "steal"
    MEMORY = "memory"


_TEXTS: dict[SortKey, Callable[[GuestReport], str | None]] = {
    SortKey.NAME: lambda guest: guest.metadata.namespace,
    SortKey.GROUP: lambda guest: guest.group.name if guest.group else None,
    SortKey.NODE: lambda guest: guest.node,
}
_AMOUNTS: dict[SortKey, Callable[[GuestReport], float | None]] = {
    SortKey.CPU: lambda guest: guest.guest_cpu_percent,
    SortKey.CORES: lambda guest: guest.guest_cpu_cores,
    SortKey.STEAL: lambda guest: guest.steal_percent,
    SortKey.MEMORY: lambda guest: guest.memory_used_bytes,
}


@dataclass(frozen=True)
class GroupLine:
    kind: GroupKind
    key: Key
    guests: Sequence[GuestReport]
    scaler: Autoscaler | None

    @property
    def mean_percent(self) -> float | None:
        percents = (each.guest_cpu_percent for each in self.guests)
        known = [each for each in percents if each is not None]
        return round(fmean(known), 2) if known else None


@dataclass(frozen=True)
class Listing:
    namespace: str | None  # None means all.
    guests: Sequence[GuestReport]
    groups: Sequence[GroupLine]
    are_hpas_known: bool

    def document(self) -> Json:
        return {
            "items": msgspec.to_builtins(self.guests),
            "groups": [_group_document(each) for each in self.groups],
        }


def ordered(guests: Sequence[GuestReport], key: SortKey) -> list[GuestReport]:
    """Texts ascend and amounts descend, as in `kubectl top`. Unknown comes last."""
    by_name = sorted(guests, key=lambda each: (each.metadata.namespace, each.metadata.name))
    if text := _TEXTS.get(key):
        return sorted(by_name, key=lambda each: (text(each) is None, text(each) or ""))
    amount = _AMOUNTS[key]
    return sorted(by_name, key=lambda each: (amount(each) is None, -(amount(each) or 0)))


def group_lines(
    guests: Sequence[GuestReport], scalers: Sequence[Autoscaler], *, is_filtered: bool
) -> list[GroupLine]:
    """A group that has an HPA and no VM is worth seeing, unless a selector has hidden its VMs."""
    members: dict[tuple[GroupKind, Key], list[GuestReport]] = {}
    for guest in guests:
        if guest.group:
            key = (guest.metadata.namespace, guest.group.name)
            members.setdefault((guest.group.kind, key), []).append(guest)
    scaled = {each.group_key for each in scalers}
    lines = [
        GroupLine(*each.group_key, members.get(each.group_key, []), each)
        for each in scalers
        if each.group_key and (each.group_key in members or not is_filtered)
    ]
    lines += [GroupLine(*key, found, None) for key, found in members.items() if key not in scaled]
    return sorted(lines, key=lambda line: (line.key, line.kind))


def _group_document(line: GroupLine) -> Json:
    return {
        "kind": line.kind,
        "namespace": line.key[0],
        "name": line.key[1],
        "vms": len(line.guests),
        "meanGuestCpuPercent": line.mean_percent,
        "hpa": _hpa_document(line.scaler) if line.scaler else None,
    }


def _hpa_document(scaler: Autoscaler) -> Json:
    return {
        "name": scaler.key[1],
        "targets": [
            {"metric": each.name, "type": each.target_type, "value": each.target}
            for each in scaler.metrics
        ],
        "minReplicas": scaler.min_replicas,
        "maxReplicas": scaler.max_replicas,
        "currentReplicas": scaler.current_replicas,
        "desiredReplicas": scaler.desired_replicas,
        "problem": scaler.complaint,
    }
