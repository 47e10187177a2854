"""Whether a group's annotations are sound, and suit its HPA and its hosts."""

import math
from collections.abc import Iterator

from vmi_metrics.adapter.core import annotations
from vmi_metrics.adapter.diagnosis.findings import (
    Finding,
    on_autoscaler,
    on_group,
    patch_words,
    some,
)
from vmi_metrics.adapter.diagnosis.snapshot import Snapshot
from vmi_metrics.apiservice.wire.times import format_duration

STARVED_PERCENT = 20.0
_BOOT_SECONDS = 120
_LONGEST_STABILIZATION_SECONDS = 3600  # The API server refuses more.


def bad_annotation(snapshot: Snapshot) -> Iterator[Finding]:
    for group in snapshot.groups:
        for key, problem in group.policy.problems:
            yield Finding(
                str(group),
                f"its annotation {key} is ignored: {problem}",
                "Correct it, or remove it.",
                [on_group("annotate", group, f"{key}-")],
            )


def short_stabilization(snapshot: Snapshot) -> Iterator[Finding]:
    for scaler, group in snapshot.scaled_groups():
        warm_up_seconds = group.policy.warm_up_seconds
        held_seconds = scaler.scale_down_stabilization_seconds
        if not scaler.may_scale_down or held_seconds >= warm_up_seconds:
            continue
        cause = (
            f"its scale-down stabilization ({format_duration(held_seconds)}) is shorter than the "
            f"group's warm-up ({format_duration(warm_up_seconds)}), so it may remove a new VM "
            "before that has a value"
        )
        if warm_up_seconds > _LONGEST_STABILIZATION_SECONDS:
            yield Finding(str(scaler), cause, "Shorten the warm-up: stabilization ends at 1h.")
            continue
        seconds = min(math.ceil(warm_up_seconds) + _BOOT_SECONDS, _LONGEST_STABILIZATION_SECONDS)
        patch = {"spec": {"behavior": {"scaleDown": {"stabilizationWindowSeconds": seconds}}}}
        yield Finding(
            str(scaler),
            cause,
            "Stabilize for longer than boot time plus warm-up.",
            [on_autoscaler("patch", scaler, *patch_words("merge", patch))],
        )


def starved(snapshot: Snapshot) -> Iterator[Finding]:
    for group in snapshot.groups:
        waits = {
            each.metadata.name: each.steal_percent
            for each in snapshot.guests_of(group)
            if each.steal_percent is not None and each.steal_percent >= STARVED_PERCENT
        }
        if waits and not group.policy.counts_steal:
            yield Finding(
                str(group),
                f"up to {max(waits.values()):.0f}% of the vCPU time of {some(list(waits))} is "
                "spent waiting for a host CPU, which reads as idle",
                "Count that time as load, if other nodes have room for more VMs. Or raise the "
                "VMs' CPU request.",
                [
                    on_group(
                        "annotate", group, "--overwrite", f"{annotations.PREFIX}count-steal=true"
                    )
                ],
            )
