"""The `unregister` command."""

from collections.abc import Sequence
from typing import Annotated

import typer

from vmi_metrics.adapter.cli import flags, impact_notice, running
from vmi_metrics.adapter.core import names
from vmi_metrics.adapter.core.names import Api
from vmi_metrics.adapter.diagnosis.impact import Change
from vmi_metrics.apiservice import takeover
from vmi_metrics.apiservice.kube.client import KubeClient
from vmi_metrics.apiservice.registration import Registrar
from vmi_metrics.apiservice.troubles import OperatorError


def unregister(
    *,
    api: Annotated[
        list[Api] | None, typer.Option(help="An API to give up; repeatable. By default all.")
    ] = None,
    namespace: flags.OwnNamespace = None,
    service_name: flags.ServiceName = names.DEFAULT_SERVICE_NAME,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Give each API back to its former owner, or remove it if it had none."""
    service, apis = (
        flags.service(namespace, service_name),
        [each for each in Api if each in (api or Api)],
    )

    async def work(client: KubeClient) -> None:
        registrar = Registrar(client, service, running.say)
        wanted = [name for each in apis for name in reversed(each.api_services)]
        if apis == list(Api):
            wanted.append(names.OWN_API_SERVICE)
        ours = {
            name: each
            for name, each in (await registrar.read(wanted)).items()
            if each and registrar.is_ours(each)
        }
        if not ours:
            running.say(f"none of these APIServices points at the Service {service}")
        changes = {
            each: Change.RESTORED
            if takeover.SAVED_ANNOTATION in takeover.annotations_of(current)
            else Change.DELETED
            for each in apis
            if (current := ours.get(each.api_services[0]))
        }
        await impact_notice.announce(client, changes)
        await _release(registrar, wanted)

    running.with_cluster(kubeconfig, context, work)


async def _release(registrar: Registrar, wanted: Sequence[str]) -> None:
    """One that cannot be released does not hold up the others."""
    restored, failures = [], []
    for name in wanted:
        try:
            if await registrar.release(name):
                restored.append(name)
        except OperatorError as error:
            failures.append(str(error))
    for warning in await registrar.silent_former_owners(restored):
        running.warn(warning)
    if failures:
        raise OperatorError("; ".join(failures))
