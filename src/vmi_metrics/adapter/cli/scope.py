"""The flags by which `top` and `doctor` follow kubectl's habits."""

from enum import StrEnum
from typing import Annotated

import typer

from vmi_metrics.adapter.cli import flags
from vmi_metrics.apiservice.kube.client import KubeClient
from vmi_metrics.apiservice.troubles import OperatorError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        parser=flags.dns_label,
        metavar="NAME",
        help="Where the VMs are. By default the context's namespace.",
    ),
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output's format.")]


async def namespace(client: KubeClient, asked: str | None, *, is_all: bool) -> str | None:
    """None means all, which overrides -n as it does in kubectl."""
    if is_all:
        return None
    chosen = asked or (await client.credentials.get()).namespace or "default"
    try:
        return flags.dns_label(str(chosen))
    except typer.BadParameter as error:
        raise OperatorError(f"the context's namespace {error.message}: pass -n") from error
