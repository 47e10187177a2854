"""Runs every check that a snapshot allows, and says why it could not run the others."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vmi_metrics.adapter.diagnosis import (
    availability_checks,
    ownership_checks,
    pod_checks,
    policy_checks,
    selector_checks,
    source_checks,
    target_checks,
)
from vmi_metrics.adapter.diagnosis.findings import Finding, on_autoscaler
from vmi_metrics.adapter.diagnosis.snapshot import Part, Snapshot


class Check(NamedTuple):
    name: str
    run: Callable[[Snapshot], Iterable[Finding]]
    needs: tuple[Part, ...]
    needs_answer: bool = True  # Otherwise the right to ask the adapter is enough.


_APIS = (Part.API_SERVICES,)
_SCALED = (Part.AUTOSCALERS, Part.GROUPS)
_MEMBERS = (Part.GROUPS, Part.PODS)
# From the cluster inwards, since an early finding is often the cause of a later one.
_OF_APIS = (
    Check("api-missing", ownership_checks.missing, (*_APIS, Part.AUTOSCALERS)),
    Check("api-reverted", ownership_checks.reverted, _APIS),
    Check("api-foreign", ownership_checks.foreign, (*_APIS, Part.AUTOSCALERS)),
    Check("api-split", ownership_checks.split, _APIS),
    Check("api-unavailable", availability_checks.unavailable, _APIS),
    Check("api-ca-bundle", availability_checks.ca_bundle, _APIS),
    Check("adapter-silent", availability_checks.adapter_silent, (Part.GUESTS,), needs_answer=False),
)
_OF_VMS = (
    Check("no-handler", source_checks.no_handler, (Part.SOURCES,)),
    Check("node-without-handler", source_checks.node_without_handler, (Part.SOURCES, Part.GUESTS)),
    Check("node-failing", source_checks.node_failing, (Part.SOURCES,)),
    Check("prometheus-failing", source_checks.prometheus_failing, (Part.SOURCES,)),
    Check("upstream-failing", source_checks.upstream_failing, (Part.SOURCES,)),
    Check("stale-guests", source_checks.stale_guests, (Part.GUESTS,)),
    Check("target-missing", target_checks.target_missing, _SCALED),
    Check("rival-hpas", target_checks.rivals, _SCALED),
    Check("selector-matches-nothing", selector_checks.matches_nothing, _MEMBERS),
    Check("selector-matches-strangers", selector_checks.matches_strangers, (*_MEMBERS, Part.VMIS)),
    Check("selectors-overlap", selector_checks.overlaps, _MEMBERS),
    Check("missing-request", pod_checks.missing_request, (*_SCALED, Part.PODS)),
    Check("finished-pods", pod_checks.damping, (*_SCALED, Part.PODS)),
    Check("average-value", target_checks.average_value, (*_SCALED, Part.PODS, Part.VMIS)),
    Check("unreachable-target", target_checks.unreachable, (*_SCALED, Part.PODS, Part.VMIS)),
    Check("short-stabilization", policy_checks.short_stabilization, _SCALED),
    Check("bad-annotation", policy_checks.bad_annotation, (Part.GROUPS,)),
    Check("starved-guests", policy_checks.starved, (Part.GROUPS, Part.GUESTS)),
)


class Skip(NamedTuple):
    reason: str
    is_forbidden: bool


@dataclass
class Outcome:
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # By each check that ran.
    skipped: dict[str, Skip] = field(default_factory=dict)

    @property
    def found(self) -> list[tuple[str, Finding]]:
        return [(check, each) for check, found in self.findings.items() for each in found]


def examine(snapshot: Snapshot) -> Outcome:
    outcome = Outcome()
    last = Check("hpa-failing", lambda seen: _unexplained(seen, outcome), (Part.AUTOSCALERS,))
    for check in (*_OF_APIS, *_OF_VMS, last):
        if skip := _skip(check, snapshot):
            outcome.skipped[check.name] = skip
        else:
            outcome.findings[check.name] = list(check.run(snapshot))
    return outcome


def _skip(check: Check, snapshot: Snapshot) -> Skip | None:
    if refused := [part for part in check.needs if part in snapshot.forbidden]:
        return Skip(f"you may not {refused[0]}", is_forbidden=True)
    if check.needs_answer and any(part in snapshot.unanswered for part in check.needs):
        return Skip("the adapter does not answer", is_forbidden=False)
    return None


def _unexplained(snapshot: Snapshot, so_far: Outcome) -> Iterator[Finding]:
    """An HPA that cannot scale must never leave with a clean bill of health."""
    blamed = {finding.object for _check, finding in so_far.found}
    if any(so_far.findings.get(check.name) for check in _OF_APIS):
        return
    for scaler in snapshot.autoscalers:
        group = f"{scaler.target_kind} {scaler.key[0]}/{scaler.target_name}"
        if scaler.group_key and scaler.complaint and not blamed & {str(scaler), group}:
            yield Finding(
                str(scaler),
                f"it cannot scale, and says: {scaler.complaint}",
                "Look the message up in docs/troubleshooting.md. It lags a repair by one HPA "
                "period, 15 s by default.",
                [on_autoscaler("describe", scaler)],
            )
