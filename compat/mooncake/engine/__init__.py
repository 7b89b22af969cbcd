"""Mooncake's transfer engine, on Moonwire.

This is a package, not a module, so that it is imported ahead of a real Mooncake's engine.so in the
same folder and can say what has happened.
"""

from mooncake._installation import check as _check_installation

_check_installation()

from mooncake.engine._transfer_engine import TransferEngine  # noqa: E402
from mooncake.engine._values import (  # noqa: E402
    InnerTransferEngine,
    TransferNotify,
    TransferOpcode,
)

Read = TransferOpcode.Read
Write = TransferOpcode.Write

SUPPORT_CUDA = False
SUPPORT_HIP = False
SUPPORT_EFA = False
SUPPORT_MNNVL = False
SUPPORT_MUSA = False
SUPPORT_INTRA_NVLINK = False

__all__ = [
    "SUPPORT_CUDA",
    "SUPPORT_EFA",
    "SUPPORT_HIP",
    "SUPPORT_INTRA_NVLINK",
    "SUPPORT_MNNVL",
    "SUPPORT_MUSA",
    "InnerTransferEngine",
    "Read",
    "TransferEngine",
    "TransferNotify",
    "TransferOpcode",
    "Write",
]
