"""How `top` orders, words and fits what it has read."""

import pytest

from vmi_metrics.adapter.cli import top_listing, top_screen, top_tables
from vmi_metrics.adapter.cli.top_listing import Listing, SortKey
from vmi_metrics.adapter.core.records import CpuMode, GroupKind
from vmi_metrics.adapter.core.reports import GroupReference, GuestReport, Metadata
from vmi_metrics.adapter.diagnosis.autoscalers import Autoscaler, Metric

LONG = "windows-desktops-of-the-accounting-department"


def guest(name, percent=None, group="web", node="node-a"):
    reference = GroupReference(GroupKind.POOL, group) if group else None
    report = GuestReport(Metadata(name, "shop"), 2, CpuMode.UTILIZATION, node=node, group=reference)
    if percent is None:
        report.reason, report.message = "WarmingUp", "it is still warming up"
    else:
        report.guest_cpu_percent, report.guest_cpu_cores = percent, percent / 50
        report.steal_percent, report.memory_used_bytes = 0.0, 12345 << 20
    return report


def scaler(name="web", current=2, desired=2):
    metrics = (Metric(0, "Resource", "cpu", None, "Utilization", 50),)
    return Autoscaler(("shop", name), GroupKind.POOL, name, metrics, 1, 9, current, desired, 0, 0.1)


def listing(guests, *scalers, namespace="shop", is_filtered=False):
    groups = top_listing.group_lines(guests, scalers, is_filtered=is_filtered)
    return Listing(namespace, guests, groups, are_hpas_known=True)


def screen(shown, columns, is_ascii=False, **options):
    return [line.plain for line in top_screen.draw(shown, columns, is_ascii=is_ascii, **options)]


def test_an_unknown_amount_sorts_after_zero_and_no_group_after_every_group():
    guests = [guest("a", group=None), guest("b", 0.0), guest("c", 70.0, group="db")]

    for key in (SortKey.CPU, SortKey.CORES, SortKey.GROUP):
        assert [each.metadata.name for each in top_listing.ordered(guests, key)] == ["c", "b", "a"]


def test_a_groups_mean_leaves_out_vms_without_a_value():
    (group,) = listing([guest("a"), guest("b", 20.0), guest("c", 60.0)]).groups

    assert group.mean_percent == 40


def test_a_group_with_an_hpa_and_no_vm_is_shown_unless_a_selector_is_given():
    assert list(top_tables.plain(listing([], scaler())))[1].split()[:3] == ["web", "0", "-"]
    assert listing([], scaler(), is_filtered=True).groups == []


@pytest.mark.parametrize(
    ("current", "desired", "expected"), [(2, 4, "2->4"), (2, 0, "2"), (None, 0, "-")]
)
def test_replicas_show_a_move_only_when_the_hpa_makes_one(current, desired, expected):
    (row,) = top_tables.group_rows(listing([], scaler(current=current, desired=desired)))

    assert row.cells["REPLICAS"] == expected


@pytest.mark.parametrize("namespace", ["shop", None])
def test_long_names_give_way_to_the_values_in_80_columns_and_stay_distinct(namespace):
    guests = [guest(f"{LONG}-{index}", 100.0, LONG, "worker-17.rack-4.example") for index in (1, 2)]
    shown = listing(guests, scaler(LONG), namespace=namespace)

    _head, first, second, _blank, _group_head, group = lines = screen(shown, 80)

    assert max(map(len, lines)) <= 80 and first != second
    assert first.replace("█", "").split()[-4:] == ["100%", "2.00", "0%", "12345Mi"]
    assert group.split()[-4:] == ["cpu:50%", "2", "1", "9"]
    assert f"{LONG}-1" in screen(shown, 180)[1] and f"{LONG}-1" in list(top_tables.plain(shown))[1]


def test_the_bar_goes_before_names_become_unreadable():
    shown = listing([guest(f"{LONG}-1", 100.0, LONG)], namespace=None)

    assert "█" in screen(shown, 100)[1] and "█" not in screen(shown, 80)[1]


def test_a_bar_is_as_long_as_the_percentage_and_a_reason_takes_its_place():
    lines = screen(listing([guest("a", 30.0), guest("b")]), 160, is_ascii=True)

    assert " " + "#" * 9 + "." * 21 + " " in lines[1] and "".join(lines).isascii()
    assert lines[2].endswith("WarmingUp: it is still warming up") and "%" not in lines[2]


def test_a_short_screen_drops_vms_and_keeps_the_groups():
    lines = screen(listing([guest(f"web-{index}", 5.0) for index in range(50)]), 80, lines=10)

    assert len(lines) == 10 and lines[6] == "and 45 more" and lines[-1].startswith("web ")


def test_cluster_text_can_neither_drive_the_terminal_nor_add_a_column():
    shown = listing([guest("a", 5.0, node="[red]x\x1b[2J y")])

    head, row, *_ = top_tables.plain(shown)

    assert len(head.split()) == len(row.split())
    assert "[red]x\\x1b[2J_y" in row and "[red]x\\x1b[2J_y" in screen(shown, 160)[1]
