"""The edges of each check. tests/e2e/test_doctor.py breaks a real cluster for each of them."""

import json

import msgspec
import pytest

from vmi_metrics.adapter.core import records, reports
from vmi_metrics.adapter.diagnosis import autoscalers, checkup
from vmi_metrics.adapter.diagnosis.snapshot import Part, Snapshot
from vmi_metrics.apiservice.wire import labels

KIND = records.GroupKind.POOL
OWN = "v1alpha1.vmi-metrics.internal"
RESOURCE = ("v1beta1.metrics.k8s.io", "v1.metrics.k8s.io")
OURS = (OWN, *RESOURCE, "v1beta2.custom.metrics.k8s.io", "v1beta1.external.metrics.k8s.io")
NOW = 10_000.0


def api_service(owner="adapter", reason=None):
    condition = {"type": "Available", "status": str(not reason), "reason": reason, "message": "..."}
    return {
        "metadata": {},
        "spec": {"service": {"namespace": "elsewhere", "name": owner, "port": 8443}},
        "status": {"conditions": [condition]},
    }


def metric(kind, name, amount, **source):
    field = "averageUtilization" if isinstance(amount, int) else "averageValue"
    target = {"type": "Utilization" if isinstance(amount, int) else "AverageValue", field: amount}
    named = {"name": name} if kind.endswith("Resource") else {"metric": {"name": name}}
    return {"type": kind, kind[0].lower() + kind[1:]: {**named, "target": target, **source}}


def group_sum(amount, name="web"):
    described = {"kind": KIND, "name": name}
    return metric("Object", "guest_cpu_percent_sum", amount, describedObject=described)


def external_sum(amount, app):
    named = {"name": "guest_cpu_percent_sum", "selector": {"matchLabels": {"app": app}}}
    entry = metric("External", "", amount)
    entry["external"]["metric"] = named
    return entry


def add_pod(snapshot, name, phase="Running", requests=(("compute", 200),), **fields):
    pod = records.Pod(
        key=("shop", name),
        uid=name,
        labels={"app": "web", "kubevirt.io": "virt-launcher"},
        vmi_name="web-0",
        vmi_uid="vmi",
        node="node-a",
        phase=phase,
        created_at=0.0,
        containers=tuple(records.Container(*each) for each in requests),
        **{"ready_since": 1.0, **fields},
    )
    snapshot.inventory.put_pod(pod.key, pod)


def cluster(*metrics, behavior=None, policy=None, selector="app=web", conditions=(), **pod):
    """A healthy pool of one VM with two vCPUs, under an HPA."""
    spec = {
        "scaleTargetRef": {"kind": KIND, "name": "web"},
        "maxReplicas": 5,
        "metrics": metrics or [metric("Resource", "cpu", 50)],
        "behavior": behavior,
    }
    metadata = {"namespace": "shop", "name": "web"}
    raw = msgspec.json.encode(
        {"metadata": metadata, "spec": spec, "status": {"conditions": conditions}}
    )
    snapshot = Snapshot(
        NOW,
        api_services={name: api_service() for name in OURS},
        autoscalers=[autoscalers.reduce(msgspec.Raw(raw))],
        sources=[reports.SourceReport(reports.Metadata("a"), "handler", "", "OK", "node-a")],
    )
    group = records.Group(
        kind=KIND,
        key=("shop", "web"),
        created_at=0.0,
        selector=labels.parse(selector),
        replicas=1,
        policy=records.Policy(**policy or {}),
        template_labels={"app": "web"},
    )
    vmi = records.Vmi(
        key=("shop", "web-0"),
        uid="vmi",
        node="node-a",
        phase="Running",
        running_since=0.0,
        vcpus=2,
        is_made_by_group=True,
    )
    snapshot.inventory.put_group(KIND, group.key, group)
    snapshot.inventory.put_vmi(vmi.key, vmi)
    add_pod(snapshot, "host", **pod)
    return snapshot


def with_guest(snapshot, mode=records.CpuMode.UTILIZATION, **values):
    group = reports.GroupReference(KIND, "web")
    metadata = reports.Metadata("web-0", "shop")
    snapshot.guests = [reports.GuestReport(metadata, 2, mode, "host", "node-a", group, **values)]
    return snapshot


def checks(snapshot):
    return [check for check, _finding in checkup.examine(snapshot).found]


def only(snapshot):
    ((_check, finding),) = checkup.examine(snapshot).found
    return finding


CORES_MODE = {"policy": {"cpu_mode": records.CpuMode.CORES}}


@pytest.mark.parametrize(
    ("passable", "too_high", "options"),
    [
        (metric("Resource", "cpu", 90), metric("Resource", "cpu", 91), {}),
        (
            metric("Resource", "cpu", 95),
            metric("Resource", "cpu", 99),
            {"behavior": {"scaleUp": {"tolerance": "20m"}}},
        ),
        (metric("Resource", "cpu", 900), metric("Resource", "cpu", 910), CORES_MODE),
        (metric("Resource", "cpu", "1800m"), metric("Resource", "cpu", "1900m"), CORES_MODE),
        (metric("Resource", "guest-cpu", "1800m"), metric("Resource", "guest-cpu", "2"), {}),
        (metric("Pods", "guest_cpu_percent", "90"), metric("Pods", "guest_cpu_percent", "95"), {}),
        (group_sum("90"), group_sum("95"), {}),
        (external_sum("300", "another"), external_sum("300", "web"), {}),
    ],
)
def test_a_target_is_unreachable_only_beyond_what_busy_guests_read(passable, too_high, options):
    assert checks(cluster(passable, **options)) == []
    assert checks(cluster(too_high, **options)) == ["unreachable-target"]

    (step,) = json.loads(only(cluster(too_high, **options)).commands[0][-1])
    *_, source, _target, field = step["path"].split("/")
    patched = {**too_high, source: {**too_high[source]}}
    patched[source]["target"] = {**too_high[source]["target"], field: step["value"]}
    assert checks(cluster(patched, **options)) == []


def test_an_average_value_is_fine_wherever_cpu_is_true_cores():
    target = metric("Resource", "cpu", "1")
    assert checks(cluster(target)) == ["average-value"]
    assert checks(cluster(target, requests=[("compute", 2000), ("log", 15)])) == []
    assert checks(with_guest(cluster(target), records.CpuMode.CORES)) == []


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (metric("Resource", "cpu", 50), ["api-foreign"]),
        (metric("Resource", "guest-cpu", "1"), ["api-foreign"]),
        (metric("Resource", "cpu", "1"), []),
        (metric("Resource", "memory", 80), []),
        (group_sum("50"), []),
    ],
)
def test_beside_metrics_server_only_an_hpa_that_needs_guests_is_a_finding(entry, expected):
    snapshot = cluster(entry)
    snapshot.api_services[RESOURCE[0]] = api_service("metrics-server")
    del snapshot.api_services[RESOURCE[1]]

    assert checks(snapshot) == expected


def test_a_takeover_counts_as_reverted_even_if_our_annotation_went_with_it():
    snapshot = cluster()
    snapshot.api_services[RESOURCE[0]] = api_service("metrics-server")

    assert checks(snapshot) == ["api-reverted"] and "--take-over" in only(snapshot).commands[0]


def test_a_fix_names_the_service_that_our_own_api_points_at():
    snapshot = cluster()
    del snapshot.api_services[RESOURCE[1]]

    (command,) = only(snapshot).commands

    place = "--namespace=elsewhere --service-name=adapter --service-port=8443"
    assert " ".join(command) == f"vmi-metrics-adapter register --api=resource {place}"


def test_mending_our_own_api_never_offers_a_takeover():
    snapshot = Snapshot(NOW, api_services={RESOURCE[0]: api_service("metrics-server")})
    snapshot.unanswered = dict.fromkeys([Part.GUESTS, Part.SOURCES], "404")

    assert "--take-over" not in only(snapshot).commands[0]


def test_api_services_that_fail_for_one_reason_make_one_finding():
    snapshot = cluster()
    snapshot.api_services = {name: api_service(reason="FailedDiscoveryCheck") for name in OURS}

    finding = only(snapshot)

    assert all(name in finding.object for name in OURS) and "hostNetwork" in finding.fix


def test_an_available_adapter_that_refuses_to_answer_is_quoted():
    snapshot = cluster()
    snapshot.unanswered[Part.GUESTS] = "the watch of launcher pods has not listed yet"

    assert "has not listed yet" in only(snapshot).cause


def test_a_request_is_missing_only_where_the_hpa_divides_by_it():
    hook = {"requests": [("compute", 200), ("hook", None)]}
    assert checks(cluster(**hook)) == ["missing-request"]
    assert checks(cluster(**hook, pod_request_millicores=300)) == []
    assert checks(cluster(metric("Resource", "guest-cpu", "1"), **hook)) == []
    misspelt = metric("ContainerResource", "cpu", 50, container="comptue")
    assert checks(cluster(misspelt)) == ["missing-request"]


@pytest.mark.parametrize(
    ("metrics", "pod", "expected"),
    [
        ([metric("Pods", "guest_cpu_percent", "50")], {"phase": "Succeeded"}, ["finished-pods"]),
        ([group_sum("50")], {"phase": "Succeeded"}, []),
        ([], {"phase": "Failed"}, []),
        ([], {"phase": "Succeeded", "is_terminating": True}, []),
    ],
)
def test_a_finished_pod_matters_only_where_the_hpa_counts_it(metrics, pod, expected):
    snapshot = cluster(*metrics)
    add_pod(snapshot, "left-over", **pod)

    assert checks(snapshot) == expected


def test_a_label_that_kubevirt_needs_is_never_offered_for_removal():
    snapshot = cluster(selector="kubevirt.io=virt-launcher")
    add_pod(snapshot, "left-over", "Succeeded")

    (command,) = only(snapshot).commands

    assert "delete" in command and command[-1] == "--field-selector=status.phase=Succeeded"


def test_no_patch_is_offered_for_a_label_that_kubevirt_overwrites():
    finding = only(cluster(selector="kubevirt.io=web"))

    assert "kubevirt.io=web" in finding.cause and not finding.commands


def test_stabilization_is_short_against_the_default_unless_scale_down_is_off():
    assert checks(cluster(policy={"warm_up_seconds": 300})) == []
    long = {"policy": {"warm_up_seconds": 301}}
    assert checks(cluster(**long)) == ["short-stabilization"]
    assert checks(cluster(**long, behavior={"scaleDown": {"selectPolicy": "Disabled"}})) == []
    assert not only(cluster(policy={"warm_up_seconds": 3601})).commands


def test_a_guest_is_starved_from_20_percent_of_steal():
    assert checks(with_guest(cluster(), steal_percent=19.9)) == []
    assert checks(with_guest(cluster(), steal_percent=20.0)) == ["starved-guests"]


def test_a_guest_may_lack_its_first_sample_for_a_while():
    assert checks(with_guest(cluster(ready_since=NOW - 20), reason="NoSamples")) == []
    assert checks(with_guest(cluster(), reason="NoSamples")) == ["stale-guests"]


def test_a_working_prometheus_stands_in_for_every_handler():
    snapshot = with_guest(cluster())
    snapshot.sources = [reports.SourceReport(reports.Metadata("p"), "prometheus", "", "OK")]
    assert checks(snapshot) == []

    snapshot.guests[0].reason = "Stale"
    assert checks(snapshot) == ["stale-guests"]


def test_a_sum_on_a_group_that_does_not_exist_is_found():
    assert "wbe" in only(cluster(group_sum("50", name="wbe"))).cause


@pytest.mark.parametrize(
    ("reason", "expected"), [("FailedGetScale", ["hpa-failing"]), ("ScalingDisabled", [])]
)
def test_a_parked_group_is_not_a_failing_hpa(reason, expected):
    condition = {"type": "ScalingActive", "status": "False", "reason": reason}

    assert checks(cluster(conditions=[condition])) == expected
