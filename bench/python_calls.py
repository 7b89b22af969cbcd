"""Times the Python layers alone, where the transfer beneath them is as quick as it can be.

Usage: python_calls.py write BLOCK_SIZE BATCH_SIZE SECONDS native|drop-in|lists

The first two write one block a call into mapped memory, in the pattern of `moonwire bench`. The
third only turns three lists of BATCH_SIZE numbers into a batch.
"""

import json
import random
import statistics
import sys
import time
from collections.abc import Callable

from python_driver import BUFFER_BYTES, scattered_offsets

import moonwire
from mooncake.engine import TransferEngine


def median_us(call: Callable[[int], object], cases: int, seconds: float) -> float:
    clock = time.perf_counter
    for case in range(cases):  # Maps the pages.
        call(case)
    times = [clock()]
    while times[-1] - times[0] < seconds:
        call(len(times) % cases)
        times.append(clock())
    return 1e6 * statistics.median(times[i] - times[i - 1] for i in range(1, len(times)))


def time_writes(block_size: int, seconds: float, interface: str) -> tuple[float, bool]:
    target, engine, drop_in = moonwire.Engine(), moonwire.Engine(), TransferEngine()
    source, destination = engine.allocate(BUFFER_BYTES), target.allocate(BUFFER_BYTES)
    drop_in.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
    drop_in.register_memory(source.address, BUFFER_BYTES)
    here, there = scattered_offsets(block_size, 1), scattered_offsets(block_size, 2)
    sample = source.memory[here[0] :][:block_size]
    sample[:] = random.randbytes(block_size)
    local = [source.address + offset for offset in here]
    remote = [destination.address + offset for offset in there]
    peer, name = engine.open(target.name), target.name
    calls: dict[str, Callable[[int], object]] = {
        "native": lambda i: peer.write(moonwire.Batch(local[i], remote[i], block_size)),
        "drop-in": lambda i: drop_in.transfer_sync_write(name, local[i], remote[i], block_size),
    }
    median = median_us(calls[interface], len(local), seconds)
    return median, destination.memory[there[0] :][:block_size] == sample


def time_lists(block_size: int, batch_size: int, seconds: float) -> tuple[float, bool]:
    base = 0x7F00_0000_0000
    local, remote = (
        [base + offset for offset in scattered_offsets(block_size, seed)[:batch_size]]
        for seed in (1, 2)
    )
    lengths = [block_size] * batch_size
    median = median_us(lambda _: moonwire.Batch(local, remote, lengths), 1, seconds)
    return median, moonwire.Batch(local, remote, lengths).nbytes == block_size * batch_size


def main() -> None:
    block_size, batch_size, seconds = int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
    if sys.argv[5] == "lists":
        median, verified = time_lists(block_size, batch_size, seconds)
    else:
        median, verified = time_writes(block_size, seconds, sys.argv[5])
    print(json.dumps({"latency_us": {"p50": median}, "verified": verified}))


if __name__ == "__main__":
    main()
