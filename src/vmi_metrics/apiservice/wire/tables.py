"""The Table, which is what `kubectl get` asks for and prints."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

_TABLE_TYPE = re.compile(r"(?=.*\bas=Table\b)(?=.*\bg=meta\.k8s\.io\b).*\bv=(v1|v1beta1)\b")
_MAX_ACCEPT_CHARS = 1024


class Column(NamedTuple):
    name: str
    description: str
    is_wide: bool = False  # Shown only under `-o wide`.


class Row(NamedTuple):
    metadata: Mapping[str, Any]
    cells: Sequence[str]  # All but the name.


def requested_version(accept: str) -> str | None:
    """The version of Table that an Accept header prefers to plain JSON, if it does."""
    if "as=Table" in accept:
        for media_type in accept[:_MAX_ACCEPT_CHARS].replace(" ", "").split(","):
            if media_type.startswith("application/json"):
                if match := _TABLE_TYPE.match(media_type):
                    return match[1]
                if "as=" not in media_type:
                    break
    return None


def encode_table(version: str, columns: Sequence[Column], rows: Iterable[Row]) -> bytes:
    api_version = f"meta.k8s.io/{version}"
    definitions = [
        {
            "name": column.name,
            "type": "string",
            "format": "name" if column.name == "Name" else "",
            "description": column.description,
            "priority": int(column.is_wide),
        }
        for column in (Column("Name", "The object's name."), *columns)
    ]
    partial = {"kind": "PartialObjectMetadata", "apiVersion": api_version}
    return msgspec.json.encode(
        {
            "kind": "Table",
            "apiVersion": api_version,
            "metadata": {},
            "columnDefinitions": definitions,
            "rows": [
                {
                    "cells": [row.metadata["name"], *row.cells],
                    "object": {**partial, "metadata": row.metadata},
                }
                for row in rows
            ],
        }
    )
