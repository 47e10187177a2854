"""HorizontalPodAutoscalers, reduced to what decides how they read a group."""

from dataclasses import dataclass

import msgspec

from vmi_metrics.adapter.core import names
from vmi_metrics.adapter.core.names import Api
from vmi_metrics.adapter.core.records import GroupKind, Key
from vmi_metrics.apiservice.kube import objects
from vmi_metrics.apiservice.kube.client import Json
from vmi_metrics.apiservice.wire import labels, quantities

_DEFAULT_STABILIZATION_SECONDS = 300
_DEFAULT_TOLERANCE = 0.1
_API_BY_TYPE = {
    "Resource": Api.RESOURCE,
    "ContainerResource": Api.RESOURCE,
    "Pods": Api.CUSTOM,
    "Object": Api.CUSTOM,
    "External": Api.EXTERNAL,
}


@dataclass(frozen=True)
class Metric:
    index: int  # In `spec.metrics`.
    type: str
    name: str  # Of the resource or the metric.
    container: str | None
    target_type: str  # Utilization, AverageValue or Value.
    target: float  # Percent for Utilization.
    described: tuple[str, str] | None = None  # The kind and name of an Object metric's object.
    selector: labels.Selector | None = None

    @property
    def api(self) -> Api | None:
        """The API of ours that it reads; None for someone else's metric."""
        api = _API_BY_TYPE.get(self.type)
        return api if api is Api.RESOURCE or self.name in names.METRICS else None

    @property
    def field(self) -> str:
        """The key of its settings within its entry of `spec.metrics`."""
        return _field(self.type)

    @property
    def is_cpu_utilization(self) -> bool:
        return (self.name, self.target_type) == ("cpu", "Utilization")


@dataclass(frozen=True)
class Autoscaler:
    key: Key
    target_kind: str
    target_name: str
    metrics: tuple[Metric, ...]
    min_replicas: int
    max_replicas: int
    current_replicas: int | None
    desired_replicas: int | None
    scale_down_stabilization_seconds: int
    scale_up_tolerance: float
    may_scale_down: bool = True
    complaint: str | None = None  # From its conditions: why it cannot scale.

    def __str__(self) -> str:
        return f"HorizontalPodAutoscaler {'/'.join(self.key)}"

    @property
    def group_key(self) -> tuple[GroupKind, Key] | None:
        """None where it scales something other than VMs."""
        if self.target_kind not in set(GroupKind):
            return None
        return GroupKind(self.target_kind), (self.key[0], self.target_name)


def reduce(raw: msgspec.Raw) -> Autoscaler:
    decoded = objects.whole(raw)
    spec, status = decoded["spec"], decoded.get("status", {})
    behavior = spec.get("behavior") or {}
    tolerance = (behavior.get("scaleUp") or {}).get("tolerance")
    return Autoscaler(
        key=(decoded["metadata"]["namespace"], decoded["metadata"]["name"]),
        target_kind=spec["scaleTargetRef"]["kind"],
        target_name=spec["scaleTargetRef"]["name"],
        metrics=tuple(_metric(*each) for each in enumerate(spec.get("metrics") or ())),
        min_replicas=spec.get("minReplicas", 1),
        max_replicas=spec["maxReplicas"],
        current_replicas=status.get("currentReplicas"),
        desired_replicas=status.get("desiredReplicas"),
        scale_down_stabilization_seconds=(behavior.get("scaleDown") or {}).get(
            "stabilizationWindowSeconds", _DEFAULT_STABILIZATION_SECONDS
        ),
        scale_up_tolerance=_DEFAULT_TOLERANCE if tolerance is None else _number(tolerance),
        may_scale_down=(behavior.get("scaleDown") or {}).get("selectPolicy") != "Disabled",
        complaint=_complaint(status),
    )


COLLECTION = objects.Collection("horizontalpodautoscalers", ("/apis/autoscaling/v2",), reduce)


def _metric(index: int, entry: Json) -> Metric:
    source = entry.get(_field(entry["type"])) or {}
    target = source.get("target") or {}
    amount = target.get("averageUtilization") or target.get("averageValue") or target.get("value")
    described, selector = source.get("describedObject"), source.get("metric", {}).get("selector")
    return Metric(
        index=index,
        type=entry["type"],
        name=source.get("name") or source.get("metric", {}).get("name", ""),
        container=source.get("container"),
        target_type=target.get("type", ""),
        target=_number(amount or 0),
        described=(described["kind"], described["name"]) if described else None,
        selector=_selector(selector) if selector else None,
    )


def _selector(selector: Json) -> labels.Selector | None:
    terms = [
        (each["key"], each["operator"], each.get("values") or ())
        for each in selector.get("matchExpressions") or ()
    ]
    try:
        return labels.from_parts(selector.get("matchLabels") or {}, terms)
    except ValueError:  # The API server accepts any operator here, and the HPA then complains.
        return None


def _complaint(status: Json) -> str | None:
    for condition in status.get("conditions") or ():
        is_vital = condition["type"] in {"AbleToScale", "ScalingActive"}
        # Zero replicas is how an operator parks a group.
        is_parked = condition.get("reason") == "ScalingDisabled"
        if is_vital and condition["status"] == "False" and not is_parked:
            return f"{condition.get('reason')}: {condition.get('message')}"
    return None


def _field(metric_type: str) -> str:
    return metric_type[:1].lower() + metric_type[1:]


def _number(quantity: str | int) -> float:
    return quantities.parse_nanos(str(quantity)) / quantities.NANO
