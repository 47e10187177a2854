"""Launcher pods that stop an HPA or hold it back, whatever the adapter serves."""

from collections.abc import Iterator, Sequence

from vmi_metrics.adapter.core import names
from vmi_metrics.adapter.core.records import Group, Pod
from vmi_metrics.adapter.diagnosis.autoscalers import Autoscaler, Metric
from vmi_metrics.adapter.diagnosis.findings import (
    Command,
    Finding,
    counted,
    kubectl,
    replace_in_metric,
    some,
)
from vmi_metrics.adapter.diagnosis.snapshot import Snapshot
from vmi_metrics.adapter.inventory import finished_pods, kinds

_PER_POD_TYPES = {"Resource", "ContainerResource", "Pods"}


def missing_request(snapshot: Snapshot) -> Iterator[Finding]:
    for scaler, group in snapshot.scaled_groups():
        members = snapshot.inventory.members(group)
        for metric in scaler.metrics:
            if metric.is_cpu_utilization and (
                pods := [pod for pod in members if _without_request(pod, metric)]
            ):
                yield _missing_request(scaler, metric, group, pods)


def damping(snapshot: Snapshot) -> Iterator[Finding]:
    for scaler, group in snapshot.scaled_groups():
        is_per_pod = any(each.api and each.type in _PER_POD_TYPES for each in scaler.metrics)
        # The HPA follows whichever metric asks for most, and a sum ignores finished pods.
        has_sum = any(each.name == names.CPU_PERCENT_SUM for each in scaler.metrics)
        members = snapshot.inventory.members(group)
        pods = [pod for pod in members if pod.phase == "Succeeded" and not pod.is_terminating]
        if pods and is_per_pod and not has_sum:
            yield Finding(
                str(scaler),
                f"it counts {counted(len(pods), 'finished pod')} ({_names(pods)}) as idle VMs, so "
                "it reads too low and may not scale up",
                "Take finished pods out of the group. To have that done after every migration, "
                f"set the chart's releaseFinishedPods; or scale on {names.CPU_PERCENT_SUM}.",
                _release(group, pods),
            )


def _without_request(pod: Pod, metric: Metric) -> list[str]:
    requests = {each.name: each.request_millicores for each in pod.containers}
    if metric.container:
        return [metric.container] if requests.get(metric.container) is None else []
    if pod.pod_request_millicores:
        return []
    return [name for name, millicores in requests.items() if millicores is None]


def _missing_request(scaler: Autoscaler, metric: Metric, group: Group, pods: list[Pod]) -> Finding:
    containers = sorted({name for pod in pods for name in _without_request(pod, metric)})
    are_finished = all(pod.is_finished for pod in pods)
    cause = (
        f"it cannot compute a utilization: the container {some(containers)} has no CPU request in "
        f"the {'finished ' * are_finished}pod {_names(pods)}"
    )
    if are_finished:
        fix = "Take finished pods out of the group."
        return Finding(str(scaler), cause, fix, _release(group, pods))
    if "compute" in containers:
        return Finding(str(scaler), cause, "Give the group's template a CPU request.")
    target = {"type": "Utilization", "averageUtilization": round(metric.target)}
    source = {"name": "cpu", "container": "compute", "target": target}
    entry = {"type": "ContainerResource", "containerResource": source}
    return Finding(
        str(scaler),
        cause,
        "Target the compute container alone, which reads the same percentage. Or give sidecars a "
        "request, with supportContainerResources in the KubeVirt resource, and restart the VMs.",
        [replace_in_metric(scaler, metric, "", entry)],
    )


def _release(group: Group, pods: Sequence[Pod]) -> list[Command]:
    """Removing a label keeps the pod's log, so deleting is the last resort."""
    removals = [f"{label}-" for label in sorted(finished_pods.releasing_labels(group))]
    selector = f"--selector={group.selector},{kinds.COMPONENT_LABEL}={kinds.LAUNCHER}"
    chosen = ("label" if removals else "delete", "pods", selector)
    return [
        kubectl(group.key[0], *chosen, f"--field-selector=status.phase={phase}", *removals)
        for phase in sorted({pod.phase for pod in pods})
    ]


def _names(pods: Sequence[Pod]) -> str:
    return some([pod.key[1] for pod in pods])
