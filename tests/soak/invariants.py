"""What must hold throughout a soak. Times are seconds since the epoch."""

import math
from dataclasses import dataclass, field

LEAST_SERVED_SHARE = 0.99
RECOVERY_SCRAPES = 3
_ROUNDING_LOAD = 0.0005  # A window is served in whole milliseconds.


@dataclass(frozen=True)
class Item:
    """One served pod."""

    is_host: bool
    loads: tuple[float, ...]  # By `cpu` and by `guest-cpu`.
    window_seconds: float
    timestamp: float


@dataclass(frozen=True)
class Poll:
    began: float
    ended: float
    items: dict[str, list[Item]]  # By VM. Empty if the list failed.

    def serves(self, vm, since=0.0):
        return any(
            each.is_host and all(each.loads) and each.timestamp >= math.floor(since)
            for each in self.items.get(vm, ())
        )


@dataclass(frozen=True)
class Outage:
    fault: str
    vms: frozenset[str]  # Those that it may leave without a value.
    began: float
    back: float  # When the adapter was Ready, or the watch, the handler or the VM was back.


@dataclass
class Verdict:
    violations: list[str] = field(default_factory=list)
    values: int = 0
    worst_share_of_bound: float = 0.0
    calm_readings: int = 0
    calm_misses: int = 0
    recovery_scrapes: dict[str, list[float]] = field(default_factory=dict)  # By fault.

    @property
    def served_share(self):
        return 1 - self.calm_misses / self.calm_readings if self.calm_readings else 0.0


@dataclass(frozen=True)
class Judge:
    loads: dict[str, float]  # The truth, by VM.
    resolution_seconds: float
    sample_age_seconds: float

    def judge(self, polls, outages, scaled_groups):
        verdict = Verdict([f"group {name} shrank" for name in scaled_groups])
        for poll in polls:
            for vm, items in poll.items.items():
                self._check_value(verdict, vm, items)
        excuses = {vm: [] for vm in self.loads}
        for outage in outages:
            for vm, recovered in self._check_recovery(verdict, polls, outage).items():
                excuses[vm].append((outage.began, recovered))
        self._check_coverage(verdict, polls, excuses)
        return verdict

    def _check_value(self, verdict, vm, items):
        """A VM's pods are summed, so a false zero and a guest counted twice both fail."""
        truth, window_seconds = self.loads[vm], max(each.window_seconds for each in items)
        bound = truth * self.sample_age_seconds / window_seconds + _ROUNDING_LOAD
        totals = map(sum, zip(*(each.loads for each in items), strict=True))
        worst = max(totals, key=lambda total: abs(total - truth))
        verdict.values += 1
        verdict.worst_share_of_bound = max(verdict.worst_share_of_bound, abs(worst - truth) / bound)
        if abs(worst - truth) > bound:
            verdict.violations.append(
                f"{vm} read {worst:.1%} over {window_seconds:g} s at {items[0].timestamp:.0f}, "
                f"outside {truth:.1%} +/- {bound:.1%}"
            )

    def _check_recovery(self, verdict, polls, outage):
        """When each VM recovered, which takes a sample from after the outage."""
        later = [each for each in polls if each.began >= outage.back]
        recovered, slowest_scrapes = {}, 0.0
        for vm in sorted(outage.vms):
            first = next((each for each in later if each.serves(vm, outage.back)), None)
            recovered[vm] = first.began if first else math.inf
            # The last miss is what was seen; the first hit may only have been asked for late.
            missed = [each.began for each in later if each.began < recovered[vm]]
            scrapes = (max(missed, default=outage.back) - outage.back) / self.resolution_seconds
            slowest_scrapes = max(slowest_scrapes, scrapes)
            if first is None or scrapes > RECOVERY_SCRAPES:
                verdict.violations.append(
                    f"{vm} was still not served {scrapes:.1f} scrapes after: {outage.fault}"
                )
        verdict.recovery_scrapes.setdefault(outage.fault, []).append(slowest_scrapes)
        return recovered

    def _check_coverage(self, verdict, polls, excuses):
        for vm, spans in excuses.items():
            for poll in polls:
                if not any(poll.ended >= start and poll.began < end for start, end in spans):
                    verdict.calm_readings += 1
                    verdict.calm_misses += not poll.serves(vm)
        if verdict.served_share < LEAST_SERVED_SHARE:
            verdict.violations.append(
                f"only {verdict.served_share:.2%} of VMs were served outside faults"
            )
