"""Decodes a JSON reply whose size in bytes says too little about its size in memory."""

from typing import TypeVar

import msgspec

from vmi_metrics.apiservice import bodies

Shape = TypeVar("Shape")

# `[0,0,...]` decodes to 28 times its length. Metrics for 150,000 pods have under 2 million commas.
MAX_VALUES = 2_000_000
MAX_ELEMENT_BYTES = bodies.MIB


def decode(body: bytearray, shape: type[Shape]) -> Shape:
    """Raises ValueError. `shape` should leave the elements of its list raw."""
    if body.count(b",") > MAX_VALUES:
        raise ValueError(f"the reply has more than the limit of {MAX_VALUES} JSON values")
    try:
        return msgspec.json.decode(body, type=shape)
    except RecursionError as error:
        raise ValueError("the reply is nested too deeply") from error


def decode_element(raw: bytearray | msgspec.Raw, decoder: msgspec.json.Decoder[Shape]) -> Shape:
    """Raises ValueError."""
    if len(raw) > MAX_ELEMENT_BYTES:
        raise ValueError(f"an item is larger than the limit of {MAX_ELEMENT_BYTES >> 20} MiB")
    try:
        return decoder.decode(raw)
    except RecursionError as error:
        raise ValueError("an item is nested too deeply") from error
