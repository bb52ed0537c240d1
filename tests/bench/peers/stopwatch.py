"""Times a call by the method of deformd-bench's stopwatch.cc."""

import statistics
import time

from peers.peer import Run

CACHE_FLUSH_BYTES = 256 << 20
SPIN_MARGIN_SECONDS = 300e-6
MAX_SPIN_SECONDS = 10e-3
CYCLES_PER_SECOND = 2e9


def median_microseconds(run: Run, device: str, repeats: int) -> float:
    times = _gpu_times(run, repeats + 1) if device == "cuda" else _cpu_times(run, repeats + 1)
    return statistics.median(times[1:])


def _cpu_times(run: Run, count: int) -> list[float]:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        run()
        times.append((time.perf_counter() - began) * 1e6)
    return times


def _gpu_times(run: Run, count: int) -> list[float]:
    import torch

    flush = torch.empty(CACHE_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    queueing = 0.0
    times = []
    for _ in range(count):
        flush.zero_()
        spin = min(2 * queueing + SPIN_MARGIN_SECONDS, MAX_SPIN_SECONDS)
        torch.cuda._sleep(int(spin * CYCLES_PER_SECOND))
        began = time.perf_counter()
        start.record()
        run()
        end.record()
        queueing = time.perf_counter() - began
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3)
    return times
