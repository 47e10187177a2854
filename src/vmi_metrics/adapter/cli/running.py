"""Runs a one-off command against the cluster, and writes text that stays text."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import typer

from vmi_metrics.apiservice.kube.client import KubeClient
from vmi_metrics.apiservice.kube.credentials import CredentialSource
from vmi_metrics.apiservice.troubles import printable

Result = TypeVar("Result")


def with_cluster(
    kubeconfig: str | None, context: str | None, work: Callable[[KubeClient], Awaitable[Result]]
) -> Result:
    """SIGTERM cancels `work` as Ctrl-C does, so that it can undo what it began."""

    async def connected() -> Result:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with KubeClient(CredentialSource(kubeconfig, context)) as client:
            return await work(client)

    try:
        return asyncio.run(connected())
    except asyncio.CancelledError as error:
        raise typer.Exit(128 + signal.SIGTERM) from error


def say(line: str) -> None:
    print(printable(line), flush=True)


def warn(line: str) -> None:
    print(f"warning: {printable(line)}", file=sys.stderr, flush=True)
