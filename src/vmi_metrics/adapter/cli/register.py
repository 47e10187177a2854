"""The `register` command."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from vmi_metrics.adapter.cli import flags, impact_notice, running
from vmi_metrics.adapter.core import names
from vmi_metrics.adapter.core.names import Api
from vmi_metrics.adapter.diagnosis import reading
from vmi_metrics.adapter.diagnosis.impact import Change
from vmi_metrics.adapter.sources.health import SourceType
from vmi_metrics.apiservice import probing, serving_files, serving_secret
from vmi_metrics.apiservice.api_services import Service
from vmi_metrics.apiservice.kube.client import Json, KubeClient, KubeError
from vmi_metrics.apiservice.registration import Registrar
from vmi_metrics.apiservice.takeover import Endpoint
from vmi_metrics.apiservice.troubles import OperatorError
from vmi_metrics.certs import issuing


def register(
    *,
    api: Annotated[
        list[Api] | None, typer.Option(help="An API to register; repeatable. By default resource.")
    ] = None,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace another owner, saving its spec.")
    ] = False,
    namespace: flags.OwnNamespace = None,
    service_name: flags.ServiceName = names.DEFAULT_SERVICE_NAME,
    service_port: Annotated[int, typer.Option(min=1, max=65535, help="The Service's port.")] = 443,
    tls_ca_file: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, metavar="PATH", help="The CA of a supplied certificate."
        ),
    ] = None,
    timeout: float = typer.Option(
        "3m",
        parser=flags.duration_seconds,
        metavar="DURATION",
        help="How long to wait for a Ready replica.",
    ),
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Point the cluster's metrics APIs at the adapter, and prove that they answer."""
    service, apis = (
        flags.service(namespace, service_name),
        list(dict.fromkeys(api or [Api.RESOURCE])),
    )
    supplied_ca_pem = tls_ca_file and serving_files.read_ca_file(tls_ca_file, "--tls-ca-file")

    async def work(client: KubeClient) -> None:
        registrar, proofs = Registrar(client, service, running.say), _proof_paths(apis, service)
        before = await registrar.read(proofs)
        if not take_over:
            for current in before.values():
                registrar.require_free(current)
        await _await_replica(client, service, timeout)
        endpoint = Endpoint(
            service, service_port, supplied_ca_pem or await _own_ca_pem(client, service)
        )
        claim = partial(registrar.claim, endpoint=endpoint, take_over=take_over)
        async with registrar.all_or_nothing():
            # Our own API goes first: if the aggregator cannot reach us, no HPA has noticed.
            await claim(names.OWN_API_SERVICE, proof_path=proofs.pop(names.OWN_API_SERVICE))
            await _announce(client, _changes(registrar, apis, before))
            for name, proof_path in proofs.items():
                await claim(name, proof_path=proof_path)

    running.with_cluster(kubeconfig, context, work)


def _proof_paths(apis: Sequence[Api], service: Service) -> dict[str, str]:
    """By APIService. The custom and external APIs have no list that works without VMs."""
    scope = f"/namespaces/{service.namespace}"
    return {names.OWN_API_SERVICE: f"{names.OWN_PATH}{scope}/guestmetrics"} | {
        f"{version}.{api.group}": f"/apis/{api.group}/{version}"
        + (f"{scope}/pods" if api is Api.RESOURCE else "")
        for api in apis
        for version in api.versions
    }


def _changes(
    registrar: Registrar, apis: Sequence[Api], before: Mapping[str, Json | None]
) -> dict[Api, Change]:
    read_by_hpas = {api: before[api.api_services[0]] for api in apis}
    return {
        api: Change.TAKEN_OVER if current else Change.CREATED
        for api, current in read_by_hpas.items()
        if not registrar.is_ours(current)
    }


async def _announce(client: KubeClient, changes: Mapping[Api, Change]) -> None:
    await impact_notice.announce(client, changes)
    for api in (Api.CUSTOM, Api.EXTERNAL):
        if changes.get(api) is Change.TAKEN_OVER:
            running.warn(f"the metrics that the former owner of {api.group} served will be gone")
    if changes.get(Api.RESOURCE) is not Change.TAKEN_OVER:
        return
    try:
        upstreams = [
            each for each in await reading.sources(client) if each.type == SourceType.UPSTREAM
        ]
    except KubeError as error:
        running.warn(f"cannot tell whether node metrics will remain: {error}")
        return
    if not upstreams or upstreams[0].error:
        cause = (
            f"its upstream fails ({upstreams[0].error})"
            if upstreams
            else "it has no --upstream-url"
        )
        running.warn(
            f"the adapter cannot forward to metrics-server: {cause}. The cluster will have no node "
            "metrics, and HPAs on ordinary pods will stop scaling"
        )


async def _await_replica(client: KubeClient, service: Service, timeout_seconds: float) -> None:
    if objection := await probing.why_no_replica(client, service):
        running.say(f"waiting: {objection}")
        check = partial(probing.why_no_replica, client, service)
        if objection := await probing.patiently(check, timeout_seconds):
            raise OperatorError(
                f"{objection}, so nothing was changed: "
                f"see `kubectl get pods -n {service.namespace}`"
            )


async def _own_ca_pem(client: KubeClient, service: Service) -> bytes:
    ca_pem = serving_secret.read_file(await client.find(service.secret_path) or {}, "ca.crt")
    if not issuing.read_bundle(ca_pem):
        raise OperatorError(
            f"there is no CA in the Secret {service.namespace}/{service.secret_name}: "
            "start `serve` first, or pass --tls-ca-file if you supply its certificate"
        )
    return ca_pem
