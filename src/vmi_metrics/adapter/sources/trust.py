"""How to verify a server that the operator names: by a CA file that may change, or not at all."""

import ssl
import time
from pathlib import Path

from vmi_metrics.apiservice.serving_files import read_ca_file
from vmi_metrics.certs import contexts

_REREAD_SECONDS = 2.0

Identity = tuple[bytes, bytes]


class Trust:
    def __init__(self, ca_file: Path | None, flag: str, *, verify: bool = True) -> None:
        """Without a file, the system's CAs are used. Raises OperatorError on a bad one."""
        self._ca_file = ca_file
        self._flag = flag
        self._verify = verify
        self._ca_pem = read_ca_file(ca_file, flag) if ca_file else None
        self._read_at = time.monotonic()
        self._cached: tuple[tuple[bytes | None, Identity | None], ssl.SSLContext] | None = None

    def context(self, identity_pem: Identity | None = None) -> ssl.SSLContext:
        if self._ca_file and time.monotonic() - self._read_at > _REREAD_SECONDS:
            self._ca_pem, self._read_at = read_ca_file(self._ca_file, self._flag), time.monotonic()
        inputs = (self._ca_pem, identity_pem)
        if self._cached is None or self._cached[0] != inputs:
            context = contexts.client_context(*inputs, verify=self._verify)
            self._cached = (inputs, context)
        return self._cached[1]
