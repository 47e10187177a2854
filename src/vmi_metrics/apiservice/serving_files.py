"""A serving certificate supplied as files, reloaded when they change."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from vmi_metrics.apiservice.ca_publisher import CaPublisher
from vmi_metrics.apiservice.troubles import OperatorError, Troubles, describe
from vmi_metrics.certs import contexts, issuing

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0
_SETTLING = timedelta(seconds=3)


@dataclass(frozen=True)
class CertificateFiles:
    certificate: Path
    key: Path
    ca: Path | None


def read_ca_file(path: Path, flag: str) -> bytes:
    try:
        bundle = issuing.read_bundle(path.read_bytes())
    except OSError as error:
        raise OperatorError(f"cannot read {flag}: {describe(error)}") from error
    if not bundle:
        raise OperatorError(f"{flag} {path} holds no certificate: give a PEM file")
    return issuing.to_pem(bundle)


class ServingFiles:
    def __init__(
        self, files: CertificateFiles, listener: contexts.ReloadingListener, publisher: CaPublisher
    ) -> None:
        self._files = files
        self._listener = listener
        self._publisher = publisher
        self._identity: tuple[bytes, bytes] | None = None
        self._troubles = Troubles(log)

    async def start(self) -> None:
        self._reload()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                self._reload()
                self._troubles.clear(None)
            except OperatorError as error:
                self._troubles.report(None, f"keeping the certificate in use: {error}")

    def _reload(self) -> None:
        if self._files.ca:
            ca_pem = read_ca_file(self._files.ca, "--tls-ca-file")
            self._publisher.offer(issuing.read_bundle(ca_pem))
        try:
            identity = (self._files.certificate.read_bytes(), self._files.key.read_bytes())
            if identity != self._identity and self._may_switch():
                self._listener.set_identity(*identity)
                self._identity = identity
                log.info("serving the certificate in %s", self._files.certificate)
        except (OSError, ValueError) as error:
            raise OperatorError(
                f"cannot use --tls-cert-file and --tls-private-key-file ({describe(error)}): "
                "give a PEM certificate and its unencrypted key"
            ) from error

    def _may_switch(self) -> bool:
        """A certificate from a new CA must wait until the aggregator trusts that CA."""
        in_use = self._listener.certificate
        if not self._files.ca or in_use is None or in_use.not_valid_after_utc < datetime.now(UTC):
            return True
        return (self._publisher.published_for() or timedelta()) >= _SETTLING
