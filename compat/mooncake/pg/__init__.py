"""Mooncake's process group, on Moonwire. Importing it registers "mooncake" and "mooncake-cpu"."""

from mooncake._installation import check as _check_installation

_check_installation()

from mooncake.pg._membership import (  # noqa: E402
    ProposalStatus,
    activate_ranks,
    deactivate_ranks,
    extend_group_size_to,
    get_active_ranks,
    get_current_epoch,
    get_failed_ranks_hint,
    get_local_success,
    get_num_synced_ranks,
    get_peer_state,
    join_group,
)
from mooncake.pg._options import (  # noqa: E402
    MooncakeBackendOptions,
    set_collective_timeout_us,
    set_device_filter,
    set_host_ip,
    set_p2p_timeout_us,
    set_transfer_engine,
)
from mooncake.pg._options import convert as _convert  # noqa: E402
from mooncake.pg._reconciliation import (  # noqa: E402
    SyncAfterFailureStatus,
    set_fault_reconciliation_window_us,
    sync_after_failure,
)
from moonwire.torch import register_backend as _register_backend  # noqa: E402

ViewUpdateStatus = ProposalStatus
recover_ranks = activate_ranks

__all__ = [
    "MooncakeBackendOptions",
    "ProposalStatus",
    "SyncAfterFailureStatus",
    "ViewUpdateStatus",
    "activate_ranks",
    "deactivate_ranks",
    "extend_group_size_to",
    "get_active_ranks",
    "get_current_epoch",
    "get_failed_ranks_hint",
    "get_local_success",
    "get_num_synced_ranks",
    "get_peer_state",
    "join_group",
    "recover_ranks",
    "set_collective_timeout_us",
    "set_device_filter",
    "set_fault_reconciliation_window_us",
    "set_host_ip",
    "set_p2p_timeout_us",
    "set_transfer_engine",
    "sync_after_failure",
]

_register_backend("mooncake", takes_devices=True, convert=_convert)
_register_backend("mooncake-cpu", takes_devices=False, convert=_convert)
