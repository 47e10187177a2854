"""The `doctor` command."""

import json
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import typer

from vmi_metrics.adapter.cli import flags, running, scope
from vmi_metrics.adapter.diagnosis import checkup, gathering
from vmi_metrics.adapter.diagnosis.checkup import Outcome
from vmi_metrics.adapter.diagnosis.findings import Finding, counted
from vmi_metrics.apiservice.kube.client import Json, KubeClient
from vmi_metrics.apiservice.troubles import OperatorError, printable

_INDENT = " " * 9
_WIDEST_COLUMNS = 100


def doctor(
    *,
    namespace: scope.Namespace = None,
    all_namespaces: scope.AllNamespaces = False,
    output: scope.Output = scope.Format.TEXT,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Say why an HPA reads <unknown> or does not scale, and how to fix it. Only reads."""

    async def work(client: KubeClient) -> tuple[str | None, Outcome]:
        chosen = await scope.namespace(client, namespace, is_all=all_namespaces)
        return chosen, checkup.examine(await gathering.gather(client, chosen))

    chosen, outcome = running.with_cluster(kubeconfig, context, work)
    # A pasted fix must reach the cluster that was examined.
    given = {"--kubeconfig": kubeconfig, "--context": context}
    cluster_flags = [f"{flag}={value}" for flag, value in given.items() if value]
    if output is scope.Format.JSON:
        print(json.dumps(_document(outcome, chosen, cluster_flags), indent=2))
    else:
        for line in _lines(outcome, chosen, cluster_flags):
            running.say(line)
    if not outcome.findings:
        raise OperatorError("your rights allow no check: ask for the `view` role, or pass -n")
    if outcome.found:
        raise typer.Exit(1)


def _commands(finding: Finding, cluster_flags: Sequence[str]) -> list[str]:
    return [shlex.join([*command, *cluster_flags]) for command in finding.commands]


def _document(outcome: Outcome, namespace: str | None, cluster_flags: Sequence[str]) -> Json:
    return {
        "namespace": namespace,
        "findings": [
            {
                "check": check,
                "object": finding.object,
                "cause": finding.cause,
                "fix": finding.fix,
                "commands": _commands(finding, cluster_flags),
            }
            for check, finding in outcome.found
        ],
        "passed": [check for check, found in outcome.findings.items() if not found],
        "skipped": [
            {"check": check, "reason": skip.reason, "forbidden": skip.is_forbidden}
            for check, skip in outcome.skipped.items()
        ],
    }


def _lines(outcome: Outcome, namespace: str | None, cluster_flags: Sequence[str]) -> Iterator[str]:
    for check, finding in outcome.found:
        yield f"{finding.object} [{check}]"
        yield from _paragraph("  cause: ", finding.cause)
        yield from _paragraph("  fix:   ", finding.fix)
        # Never wrapped, so that it can be pasted.
        yield from (_INDENT + command for command in _commands(finding, cluster_flags))
        yield ""
    for reason in dict.fromkeys(skip.reason for skip in outcome.skipped.values()):
        checks = [check for check, skip in outcome.skipped.items() if skip.reason == reason]
        yield from _paragraph("Skipped: ", f"{', '.join(checks)}, because {reason}")
    place = f"namespace {namespace}" if namespace else "all namespaces"
    found = counted(len(outcome.found), "finding") if outcome.found else "No finding"
    skipped = f", {len(outcome.skipped)} skipped" if outcome.skipped else ""
    yield f"{found} in {place} ({counted(len(outcome.findings), 'check')} run{skipped})."


def _paragraph(label: str, text: str) -> list[str]:
    if not sys.stdout.isatty():
        return [label + text]
    return textwrap.wrap(
        printable(text),
        min(shutil.get_terminal_size().columns, _WIDEST_COLUMNS),
        initial_indent=label,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
