"""Carries the C library's log lines, through a pipe, to the "moonwire" logger."""

import atexit
import json
import logging
import os
import select
import threading
from contextlib import suppress

from moonwire import _native

logger = logging.getLogger("moonwire")

_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_LEVEL_NAMES = {"warn": "WARNING", "trace": "DEBUG"}


class _Carrier:
    def __init__(self) -> None:
        self._reading, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._lock = threading.RLock()
        self._unfinished = b""
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="moonwire-log", daemon=True)

    def start(self) -> None:
        _native.log_to(-1)
        with suppress(RuntimeError):  # With no thread to be had, lines go to standard error.
            self._thread.start()
            _native.log_to(self._writing)

    def _run(self) -> None:
        poll = select.poll()
        poll.register(self._reading, select.POLLIN)
        while not self._stopped:
            poll.poll()
            self.flush()

    def flush(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while received := os.read(self._reading, 1 << 16):
                *records, self._unfinished = (self._unfinished + received).split(b"\0")
                for record in records:
                    logger.log(_LEVELS[int(record[:1])], record[1:].decode(errors="replace"))
                if dropped := _native.take_dropped_count():
                    logger.warning("%d lines came faster than they could be logged", dropped)

    def stop(self) -> None:
        """A thread that is still printing when the interpreter ends can abort the process."""
        _native.log_to(-1)
        self._stopped = True
        os.close(self._writing)
        if self._thread.is_alive():
            self._thread.join(timeout=1)

    def abandon(self) -> None:
        _native.log_to(-1)
        os.close(self._reading)
        if not self._stopped:
            os.close(self._writing)


_carrier: _Carrier | None = None
_starting = threading.RLock()


def start() -> str:
    """Gives the log_level for a new engine."""
    global _carrier
    with _starting:
        if _carrier is None:
            _carrier = _Carrier()
            _carrier.start()
    return _choose_level()


def flush() -> None:
    """Logs what has arrived, so that a call's warnings come before its return."""
    if _carrier:
        _carrier.flush()


def _choose_level() -> str:
    """The logger does the filtering, unless the environment names a level."""
    settings = {each["name"]: each for each in json.loads(_native.describe())["settings"]}
    level: str = settings["log_level"]["value"].lower()
    if settings["log_level"]["source"] == "default":
        return "debug"
    if logger.level == logging.NOTSET:
        logger.setLevel(_LEVEL_NAMES.get(level, level.upper()))
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
    return level


@atexit.register
def _stop() -> None:
    if _carrier:
        _carrier.stop()


def _start_afresh() -> None:
    global _carrier, _starting
    if _carrier:
        _carrier.abandon()
    _carrier, _starting = None, threading.RLock()


os.register_at_fork(after_in_child=_start_afresh)
