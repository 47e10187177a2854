"""Each launcher's PodMetrics, encoded when its sample comes so that a list only joins bytes."""

from collections.abc import Iterable

import msgspec

from vmi_metrics.adapter.core import names, usage
from vmi_metrics.adapter.core.history import Moment
from vmi_metrics.adapter.core.records import CpuMode, Key, Pod
from vmi_metrics.adapter.core.verdicts import Value
from vmi_metrics.adapter.sources.ledger import Ledger
from vmi_metrics.apiservice.wire import quantities, times

_NOTHING = {"cpu": "0", names.GUEST_CPU_RESOURCE: "0"}


class PodItems:
    def __init__(self, ledger: Ledger, default_mode: CpuMode) -> None:
        self._ledger = ledger
        self._default_mode = default_mode
        self._items: dict[Key, tuple[bytes, float]] = {}  # With when each expires.
        ledger.inventory.listeners.append(self._forget)
        ledger.listeners.append(self._refresh)

    def of(self, keys: Iterable[Key], now: Moment) -> dict[Key, bytes]:
        """Those of the pods that have a value, in the same order."""
        found, items, at = {}, self._items, now.monotonic
        for key in keys:
            item = items.get(key)
            if item is None or at > item[1]:
                self._refresh(self._ledger.inventory.pods.by_key[key], now)
                item = items.get(key)
            if item:
                found[key] = item[0]
        return found

    def _forget(self, pod: Pod) -> None:
        self._items.pop(pod.key, None)

    def _refresh(self, pod: Pod, now: Moment) -> None:
        verdict = self._ledger.pod(pod, now)
        if isinstance(verdict, Value):
            self._items[pod.key] = (self._encode(pod, verdict), verdict.expires_at)
        else:
            self._forget(pod)

    def _encode(self, pod: Pod, value: Value) -> bytes:
        inventory, rate = self._ledger.inventory, value.rate
        mode = usage.effective_mode(
            self._default_mode, inventory.group_of(pod), inventory.vmi_of(pod)
        )
        rest = _NOTHING | {"memory": "0"} if value.memory else _NOTHING
        usages = [
            rest | {"cpu": quantities.format_nanos(nanocores)}
            for nanocores in usage.container_nanocores(pod, rate, mode)
        ]
        usages[0][names.GUEST_CPU_RESOURCE] = quantities.format_nanos(round(rate.cores * 1e9))
        if value.memory:
            usages[0]["memory"] = quantities.format_bytes(value.memory.used_bytes)
        return msgspec.json.encode(
            {
                "metadata": {
                    "name": pod.key[1],
                    "namespace": pod.key[0],
                    "creationTimestamp": times.format_timestamp(int(pod.created_at)),
                    "labels": pod.labels,
                },
                "timestamp": times.format_timestamp(int(rate.end.epoch)),
                "window": times.format_duration(rate.window_seconds),
                "containers": [
                    {"name": container.name, "usage": used}
                    for container, used in zip(pod.containers, usages, strict=True)
                ],
            }
        )
