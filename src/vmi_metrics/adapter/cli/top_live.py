"""Shows `top` on a terminal, once or continually. Apart, so that `serve` never loads rich."""

import time
from collections.abc import AsyncIterator

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from vmi_metrics.adapter.cli import top_screen
from vmi_metrics.adapter.cli.top_listing import Listing
from vmi_metrics.apiservice.troubles import OperatorError, printable

_FOOTER_LINES = 2


def show(listing: Listing) -> None:
    console = Console()
    for line in top_screen.draw(listing, console.width, is_ascii=console.options.ascii_only):
        console.print(line)


async def follow(updates: AsyncIterator[Listing | OperatorError]) -> None:
    console = Console()
    with Live(console=console, screen=True, auto_refresh=False) as live:
        async for update in updates:
            footer = Text(f"{time.strftime('%H:%M:%S')}  Ctrl-C quits", "dim")
            live.update(Group(*_body(update, console), Text(), footer), refresh=True)


def _body(update: Listing | OperatorError, console: Console) -> list[Text]:
    if isinstance(update, OperatorError):  # Old values would pass for current ones.
        return [Text(f"error: {printable(str(update))}", "red")]
    drawn = top_screen.draw(
        update,
        console.width,
        lines=console.height - _FOOTER_LINES,
        is_ascii=console.options.ascii_only,
    )
    return drawn or [Text("No VMs found.")]
