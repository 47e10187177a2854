"""Each launcher's PodMetrics, encoded when its sample comes so that a list only joins bytes."""

import math

import msgspec

from vmi_metrics.adapter.core import names, usage
from vmi_metrics.adapter.core.history import Moment
from vmi_metrics.adapter.core.records import CpuMode, Key, Pod
from vmi_metrics.adapter.core.verdicts import Value
from vmi_metrics.adapter.sources.ledger import Ledger
from vmi_metrics.apiservice.wire import quantities, times
from vmi_metrics.apiservice.wire.labels import Selector


class _Usage(msgspec.Struct, gc=False, omit_defaults=True):
    cpu: str
    guest_cpu: str = msgspec.field(name=names.GUEST_CPU_RESOURCE)
    memory: str | None = None


class _Container(msgspec.Struct, gc=False):
    name: str
    usage: _Usage


class _PodMetrics(msgspec.Struct, gc=False):
    metadata: msgspec.Raw
    timestamp: str
    window: str
    containers: list[_Container]


class Encoded(msgspec.Struct, gc=False):
    key: Key
    json: bytes


class PodItem(Encoded, gc=False):
    """It lasts until the inventory says that its pod has changed. Samples renew only `json`."""

    is_host: bool
    metadata: msgspec.Raw
    mode: CpuMode
    expires_at: float = -math.inf  # Monotonic. While the pod has no value, `json` is empty.


class PodItems:
    def __init__(self, ledger: Ledger, default_mode: CpuMode) -> None:
        self._ledger = ledger
        self._inventory = ledger.inventory
        self._default_mode = default_mode
        self._items: dict[Key, PodItem] = {}
        # By namespace, until a pod in it changes. Finding them again is most of a list's cost.
        self._selected: dict[str | None, dict[Selector, list[PodItem]]] = {}
        ledger.inventory.listeners.append(self._forget)
        ledger.listeners.append(self._refresh)

    def get(self, pod: Pod, now: Moment) -> list[PodItem]:
        """Empty if the pod has no value."""
        return self._with_values([self._item(pod)], now)

    def select(self, namespace: str | None, selector: Selector, now: Moment) -> list[PodItem]:
        """Those that have a value, sorted by namespace and name."""
        if namespace is None and not selector.requirements:
            namespaces = self._inventory.pods.namespaces()
            return [item for each in namespaces for item in self.select(each, selector, now)]
        items = self._selected.get(namespace, {}).get(selector)
        if items is None:
            pods = self._inventory.pods
            items = [self._item(pods.by_key[key]) for key in pods.select(namespace, selector)]
            # Not any selector, since callers can make up no end of them.
            is_usual = self._inventory.groups.with_selector(namespace, selector)
            if items and (is_usual or not selector.requirements):
                self._selected.setdefault(namespace, {})[selector] = items
        return self._with_values(items, now)

    def _with_values(self, items: list[PodItem], now: Moment) -> list[PodItem]:
        found, at = [], now.monotonic
        for item in items:
            if at > item.expires_at:
                self._refresh(self._inventory.pods.by_key[item.key], now)
                if not item.json:
                    continue
            found.append(item)
        return found

    def _forget(self, pod: Pod) -> None:
        self._items.pop(pod.key, None)
        self._selected.pop(pod.key[0], None)

    def _refresh(self, pod: Pod, now: Moment) -> None:
        item, verdict = self._item(pod), self._ledger.pod(pod, now)
        if isinstance(verdict, Value):
            item.json, item.expires_at = _encode(pod, item, verdict), verdict.expires_at
        else:
            item.json, item.expires_at = b"", -math.inf

    def _item(self, pod: Pod) -> PodItem:
        item = self._items.get(pod.key)
        if item is None:
            group, vmi = self._inventory.group_of(pod), self._inventory.vmi_of(pod)
            mode = usage.effective_mode(self._default_mode, group, vmi)
            item = PodItem(pod.key, b"", self._ledger.is_host(pod), _metadata(pod), mode)
            self._items[pod.key] = item
        return item


def _metadata(pod: Pod) -> msgspec.Raw:
    metadata = {
        "name": pod.key[1],
        "namespace": pod.key[0],
        "creationTimestamp": times.format_timestamp(int(pod.created_at)),
        "labels": pod.labels,
    }
    return msgspec.Raw(msgspec.json.encode(metadata))


def _encode(pod: Pod, item: PodItem, value: Value) -> bytes:
    rate, nanocores = value.rate, usage.container_nanocores(pod, value.rate, item.mode)
    no_memory = "0" if value.memory else None
    containers = [
        _Container(each.name, _Usage(quantities.format_nanos(nanocores[index]), "0", no_memory))
        for index, each in enumerate(pod.containers)
    ]
    compute = containers[0].usage
    compute.guest_cpu = quantities.format_nanos(round(rate.cores * 1e9))
    if value.memory:
        compute.memory = quantities.format_bytes(value.memory.used_bytes)
    timestamp = times.format_timestamp(int(rate.end.epoch))
    window = times.format_duration(rate.window_seconds)
    return msgspec.json.encode(_PodMetrics(item.metadata, timestamp, window, containers))
