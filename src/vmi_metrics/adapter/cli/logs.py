"""One line for each log record, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime
from enum import StrEnum

from vmi_metrics.apiservice.troubles import printable


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LineFormatter(logging.Formatter):
    def __init__(self, log_format: LogFormat) -> None:
        super().__init__()
        self._log_format = log_format

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        at, message = at.replace("+00:00", "Z"), super().format(record)
        if self._log_format is LogFormat.JSON:
            level = record.levelname.lower()
            return json.dumps(
                {"time": at, "level": level, "logger": record.name, "message": message}
            )
        return f"{at} {record.levelname:7} {printable(message)}"


def configure(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(log_format))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
