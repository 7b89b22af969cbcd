"""The small types of mooncake.engine."""

from dataclasses import dataclass
from enum import IntEnum


class TransferOpcode(IntEnum):
    Read = 0
    Write = 1


@dataclass
class TransferNotify:
    """Text. Bytes that are not UTF-8 arrive escaped as surrogates, as in file names."""

    name: str = ""
    msg: str = ""


class InnerTransferEngine:
    """Opaque. In Mooncake this is a C++ object for its store and process group."""

    __slots__ = ()


def encode(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
