"""How values cross between the judge and the program: as tagged JSON, which runs no code."""

import json
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

MAX_MESSAGE_BYTES = 64 << 20

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}


class Channel:
    """One JSON message a line, over two pipes."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self._reader = open(read_fd, "rb")  # noqa: SIM115
        self._writer = open(write_fd, "wb")  # noqa: SIM115

    def send(self, message: Any) -> None:
        self._writer.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        self._writer.flush()

    def receive(self) -> Any:
        line = self._reader.readline(MAX_MESSAGE_BYTES)
        if not line.endswith(b"\n"):
            raise EOFError("the other side has gone, or its message is too long")
        return json.loads(line)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


def encode(value: Any, refer: Callable[[Any], int]) -> Any:
    """Returns `value` as JSON data.

    A subclass becomes its plain base; `refer` numbers other objects.
    """
    if value is None or isinstance(value, bool | str | float):
        return value
    if isinstance(value, int):
        # Decimal conversion is quadratic, and Python caps it.
        return value if value.bit_length() < 64 else {"int": hex(value)}
    if isinstance(value, list):
        return [encode(item, refer) for item in value]
    if isinstance(value, dict):
        return {"dict": [[encode(k, refer), encode(v, refer)] for k, v in value.items()]}
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {tag: encode(list(value), refer)}
    if isinstance(value, bytes | bytearray):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, range):
        return {"range": encode([value.start, value.stop, value.step], refer)}
    if _is_instance(value, "fractions", "Fraction"):
        return {"fraction": encode([value.numerator, value.denominator], refer)}
    if _is_instance(value, "decimal", "Decimal"):
        return {"decimal": str(value)}
    if _is_instance(value, "numpy", "generic"):
        return encode(value.item(), refer)
    if _is_instance(value, "numpy", "ndarray"):
        return {"array": encode(value.tolist(), refer)}
    return {"object": refer(value)}


def _is_instance(value: Any, module: str, name: str) -> bool:
    # A module that was never imported has no instances, and importing it would cost time.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def decode(data: Any, resolve: Callable[[int], Any]) -> Any:
    """Undoes `encode`, and raises for malformed data."""
    if isinstance(data, list):
        return [decode(item, resolve) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    content = decode(content, resolve)
    match tag:
        case "int":
            return int(content, 16)
        case "dict":
            return dict(content)
        case "bytes":
            return bytes.fromhex(content)
        case "complex":
            return complex(*content)
        case "range":
            return range(*content)
        case "fraction":
            return __import__("fractions").Fraction(*content)
        case "decimal":
            return __import__("decimal").Decimal(content)
        case "array":
            return __import__("numpy").array(content)
        case "object":
            return resolve(content)
    return _COLLECTIONS[tag](content)
