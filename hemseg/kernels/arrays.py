"""The type of a model's arrays, which says how a model file holds them."""

import base64
import zlib
from typing import Annotated, Any

import numpy as np

_MOST_LISTED = 1000
_MAX_UNPACKED = 1 << 30
_PACKED_TYPES = ("<f4", "<f8", "<u4", "<i8", "|u1")


def pack_bytes(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 3)).decode()


def unpack_bytes(text: str) -> bytes:
    try:
        return zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED)
    except zlib.error as error:
        raise ValueError(f"is not deflated base 64 ({error})") from error


def _stored(array: np.ndarray) -> Any:
    """Nested lists if the array is small; otherwise its bytes, deflated and in base 64."""
    if 0 < array.size <= _MOST_LISTED and array.dtype in (np.float64, np.int64):
        return array.tolist()
    return {"type": array.dtype.str, "shape": array.shape, "data": pack_bytes(array.tobytes())}


def _loaded(value: Any) -> np.ndarray:
    try:
        if isinstance(value, dict) and value["type"] in _PACKED_TYPES:
            value = np.frombuffer(unpack_bytes(value["data"]), value["type"]).reshape(value["shape"])
        array = np.array(value)
        if np.isfinite(array).all():
            return array
    except (KeyError, TypeError):
        pass
    raise ValueError("must be finite numbers")


class _AsJson:
    """Tells pydantic how to read and write an array. Only a model file imports pydantic."""

    def __get_pydantic_core_schema__(self, *_: Any) -> Any:
        from pydantic_core import core_schema

        writer = core_schema.plain_serializer_function_ser_schema(_stored)
        return core_schema.no_info_plain_validator_function(_loaded, serialization=writer)


Array = Annotated[np.ndarray, _AsJson()]


def require_shapes(owner: object, **shapes: tuple[int, ...]) -> None:
    """Raise ValueError unless each of these attributes has its shape, or is None. Kernels check no bounds."""
    for name, shape in shapes.items():
        if (array := getattr(owner, name)) is not None and array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but must have {shape}")
