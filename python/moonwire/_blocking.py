"""Ctrl-C for the few calls that the C library cannot wait for in stretches."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

_Result = TypeVar("_Result")
_STRETCH = 0.1


def interruptibly(
    call: Callable[[], _Result], undo: Callable[[_Result], object] | None = None
) -> _Result:
    """Makes the call on a thread of its own. `undo` gets a result that comes too late."""
    # No other thread handles signals, and one that is started too late never runs.
    if threading.current_thread() is not threading.main_thread() or sys.is_finalizing():
        return call()
    outcome: Future[_Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    def undo_if_made(_: object) -> None:
        if undo and not outcome.exception():
            undo(outcome.result())

    try:
        threading.Thread(target=work, name="moonwire-call", daemon=True).start()
    except RuntimeError:  # The interpreter is exiting.
        return call()
    try:
        while not wait([outcome], _STRETCH).done:
            pass  # A signal that the kernel gave to another thread does not wake this one.
        return outcome.result()
    except BaseException:
        outcome.add_done_callback(undo_if_made)
        raise
