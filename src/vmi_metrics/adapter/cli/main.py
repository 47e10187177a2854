"""The entry point, for `vmi-metrics-adapter` and for `kubectl vmi-metrics`."""

import logging
import sys
from typing import Annotated, NoReturn

import typer

from vmi_metrics import __version__
from vmi_metrics.adapter.cli import demo, doctor, register, serve, top, unregister
from vmi_metrics.apiservice.troubles import OperatorError, printable

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    serve.serve,
    register.register,
    unregister.unregister,
    top.top,
    doctor.doctor,
    demo.demo,
):
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(command)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Autoscale KubeVirt VMs on guest CPU with a plain HorizontalPodAutoscaler."""
    if version:
        print(__version__)
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(2)


def main() -> NoReturn:
    # The kubeconfig loader logs what it then raises, and we report that once.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    try:
        sys.exit(app(standalone_mode=False, prog_name="vmi-metrics-adapter"))
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')} (see --help)", error.exit_code)
    except OperatorError as error:
        _fail(str(error), 1)


def _fail(message: str, exit_code: int) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(exit_code)
