"""Threads that wait for calls on behalf of their futures.

Each waiting future has a thread, because a callback may start another call and wait for that.
"""

import os
import threading
from collections import deque
from collections.abc import Callable

_IDLE_LIFE = 5.0
_PATIENCE_AT_EXIT = 2.0


class _Pool:
    def __init__(self) -> None:
        lock = threading.Lock()
        self.has_task, self.is_quiet = threading.Condition(lock), threading.Condition(lock)
        self.tasks: deque[Callable[[], object]] = deque()
        self.threads = 0
        self.unfinished = 0

    def start(self, task: Callable[[], object]) -> None:
        with self.has_task:
            if self.unfinished >= self.threads:
                threading.Thread(target=self._serve, name="moonwire-future", daemon=True).start()
                self.threads += 1
            self.unfinished += 1
            self.tasks.append(task)
            self.has_task.notify()

    def _serve(self) -> None:
        while True:
            with self.has_task:
                if not self.has_task.wait_for(lambda: self.tasks, _IDLE_LIFE):
                    self.threads -= 1
                    return
                task = self.tasks.popleft()
            task()
            del task
            with self.is_quiet:
                self.unfinished -= 1
                self.is_quiet.notify_all()


_pool = _Pool()


def start(task: Callable[[], object]) -> None:
    """The task must not raise."""
    _pool.start(task)


def drain() -> None:
    """A thread that is inside torch when the interpreter ends aborts the process."""
    with _pool.is_quiet:
        _pool.is_quiet.wait_for(lambda: not _pool.unfinished, _PATIENCE_AT_EXIT)


os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]
