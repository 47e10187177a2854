"""Turns a guest's load into the CPU usage of its pod's containers."""

from vmi_metrics.adapter.core.history import Rate
from vmi_metrics.adapter.core.records import CpuMode, Group, Pod, Vmi

NANOS_PER_MILLI = 10**6


def effective_mode(default: CpuMode, group: Group | None, vmi: Vmi | None) -> CpuMode:
    mode = (group.policy.cpu_mode if group else None) or default
    if mode is not CpuMode.AUTO:
        return mode
    # True cores read ten times too high, so a group that we have not seen yet must not get them.
    return CpuMode.UTILIZATION if group or (vmi and vmi.is_made_by_group) else CpuMode.CORES


def container_nanocores(pod: Pod, rate: Rate, mode: CpuMode) -> list[int]:
    """One figure for each of `pod.containers`."""
    request_millicores = pod.request_millicores
    # With no request there is nothing to scale to, and zero would be a lie.
    if mode is CpuMode.CORES or not request_millicores:
        return [round(rate.cores * 1e9)] + [0] * (len(pod.containers) - 1)
    # The HPA rounds each container up to a millicore, so only `compute` gets a fraction.
    others = [
        round(rate.load * (each.request_millicores or 0) * NANOS_PER_MILLI)
        // NANOS_PER_MILLI
        * NANOS_PER_MILLI
        for each in pod.containers[1:]
    ]
    total = round(rate.load * request_millicores * NANOS_PER_MILLI)
    return [max(0, total - sum(others)), *others]
