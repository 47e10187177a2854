"""Rebuilds scrapes from the raw samples that a Prometheus-compatible store returns."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from vmi_metrics.adapter.core import readings
from vmi_metrics.adapter.core.readings import PREFIX, VCPU_SERIES, VM_SERIES, Scrape
from vmi_metrics.adapter.core.units import Unit, UnitDetector

# What the store added to a series: which target was scraped, by which job and which replica.
Origin = frozenset[tuple[str, str]]

_OWN_LABELS = frozenset({"__name__", "id", "state", "name", "namespace"})
_OWN_PREFIXES = ("kubernetes_vmi_label_", "exported_")


class Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []  # Seconds since the epoch, and the value.


class NodeStream:
    """One node's stored scrapes, each passed on once and in order."""

    def __init__(self) -> None:
        self._origin: Origin | None = None
        self._detector = UnitDetector()
        self._passed_epoch = 0.0
        self._pending: dict[Origin, dict[float, Scrape]] = {}

    def add(self, series: Series) -> None:
        labels = series.metric
        name = labels.get("__name__", "").removeprefix(PREFIX)
        if name not in VCPU_SERIES and name not in VM_SERIES:
            return
        key = (_own(labels, "namespace"), _own(labels, "name"))
        vcpu_id = readings.read_vcpu_id(_own(labels, "id"))
        scrapes = self._pending.setdefault(_origin(labels.items()), {})
        for epoch, text in series.values:
            if epoch > self._passed_epoch:
                scrape = scrapes.get(epoch) or scrapes.setdefault(epoch, Scrape())
                scrape.reading(key).add(name, vcpu_id, readings.read_value(text))

    def drain(
        self, releases: Mapping[str, str], patience_seconds: float, *, is_partial: bool
    ) -> Iterator[tuple[float, Scrape, Unit]]:
        """`releases` is by instance. What a partial reply held is asked for again next time."""
        pending, self._pending = self._pending, {}
        self._choose_origin(pending, patience_seconds)
        origin = self._origin or frozenset()
        for epoch, scrape in sorted(pending.get(origin, {}).items()):
            scrape.release = releases.get(dict(origin).get("instance", ""))
            if not is_partial:
                self._passed_epoch = epoch
            yield epoch, scrape, self._detector.detect(scrape)

    def _choose_origin(
        self, pending: Mapping[Origin, Mapping[float, Scrape]], patience_seconds: float
    ) -> None:
        # Two replicas' samples must not be mixed: taken moments apart, they can come out of order
        # and look like a counter that fell. So follow one until it falls behind.
        newest = {origin: max(scrapes) for origin, scrapes in pending.items() if scrapes}
        if not newest:
            return
        best = max(newest, key=newest.__getitem__)
        followed = newest.get(self._origin or frozenset(), self._passed_epoch)
        if self._origin is None or newest[best] - followed > patience_seconds:
            self._origin, self._detector = best, UnitDetector()


def _own(labels: Mapping[str, str], name: str) -> str:
    """Without `honor_labels`, a target's label of the same name pushes KubeVirt's aside."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


def _origin(labels: Iterable[tuple[str, str]]) -> Origin:
    return frozenset(
        label
        for label in labels
        if label[0] not in _OWN_LABELS and not label[0].startswith(_OWN_PREFIXES)
    )
