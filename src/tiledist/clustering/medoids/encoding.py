"""Nested Python values as JSON and a set of plain arrays, for archives that hold no pickle."""

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...inputs.packed_bits import Bits

_TEXT_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    decimal.Decimal: decimal.Decimal,
}
"""The types that are stored as their `str`. A subclass precedes its base class."""


def encode_value(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON data, in which a list is a type tag and its content. Its arrays are added to `arrays`."""
    if isinstance(value, np.generic):
        return ["scalar", encode_value(np.asarray(value), arrays)]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name := f"medoids.{len(arrays)}"] = value
        return ["array", name]
    if isinstance(value, Bits):
        return ["bits", encode_value(np.asarray(value), arrays)]
    if isinstance(value, Mapping):
        return ["dict", encode_value(list(value.items()), arrays)]
    if isinstance(value, list | tuple | np.ndarray):
        return ["tuple" if isinstance(value, tuple) else "list", [encode_value(item, arrays) for item in value]]
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", [value.days, value.seconds, value.microseconds]]
    for value_type in _TEXT_PARSERS:
        if isinstance(value, value_type):
            return [value_type.__name__, str(value)]
    raise TypeError(
        f"a model file cannot hold a {type(value).__name__}, which this model's measure has; pickle the model"
    )


def decode_value(data: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the value for which `encode_value` returned `data`."""
    if not isinstance(data, list):
        return data
    tag, content = data
    match tag:
        case "array":
            return arrays[content]
        case "scalar":
            return decode_value(content, arrays)[()]
        case "bits":
            is_set = decode_value(content, arrays)
            return Bits(np.packbits(is_set, axis=1), is_set.shape[1])
        case "dict":
            return dict(decode_value(content, arrays))
        case "list" | "tuple":
            items = [decode_value(item, arrays) for item in content]
            return items if tag == "list" else tuple(items)
        case "bytes":
            return bytes.fromhex(content)
        case "timedelta":
            return datetime.timedelta(*content)
    return {value_type.__name__: parse for value_type, parse in _TEXT_PARSERS.items()}[tag](content)
