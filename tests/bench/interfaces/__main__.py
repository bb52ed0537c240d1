"""Times every operator through each interface, and deformd beside Triton."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import deformd
from harness.samples import Sample, samples
from harness.server import Server
from interfaces import drivers
from interfaces.drivers import Job, Speed
from interfaces.triton_server import running_triton

Driver = Callable[[Job], Speed]

INTERFACES: dict[str, Driver] = {
    "C++": drivers.cpp_client,
    "Python": drivers.python_client,
    "Python, shared memory": partial(drivers.python_client, shared_memory=True),
    "tritonclient": drivers.tritonclient,
    "deformctl": drivers.command_line,
}
MAPS = {"4 KiB": (16, 8), "16 MiB": (64, 256)}  # Channels and side.
CALLS_THAT_SATURATE = {"4 KiB": 64, "16 MiB": 4}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def in_turns(rounds: int, measures: list[Callable[[], float]]) -> list[float]:
    """Each one's median. Taking turns spreads the machine's other load over all of them."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def time_operators(job_for: Callable[[Sample], Job], rounds: int) -> None:
    def latency(driver: Driver, job: Job) -> float:
        return driver(job).median_ms

    for size, shape in MAPS.items():
        print_head(f"Milliseconds for a call, on a map of {size}", "Operator", *INTERFACES)
        for op, sample in samples(*shape).items():
            job = job_for(sample)
            times = in_turns(rounds, [partial(latency, each, job) for each in INTERFACES.values()])
            print_row(f"`{op}`", *map(figure, times))


def time_beside_triton(job_for: Callable[[Sample], Job], rounds: int, triton: str) -> None:
    def rate(driver: Driver, job: Job) -> float:
        return driver(job).per_second

    def compare(size: str, label: str, job: Job, own: Driver, stock: list[Driver]) -> None:
        jobs = replace(job, address=triton), job
        measures = [partial(rate, driver, each) for each in jobs for driver in stock]
        *rates, native = in_turns(rounds, [*measures, partial(rate, own, job)])
        theirs, ours = max(rates[: len(stock)]), max(rates[len(stock) :])
        ratios = f"{ours / theirs:.1f}", f"{native / theirs:.1f}"
        print_row(size, label, figure(theirs), figure(ours), ratios[0], figure(native), ratios[1])

    columns = "Triton", "deformd, stock client", "Ratio", "deformd, own client", "Ratio"
    print_head("Pass-through requests a second", "Size", "Client", *columns)
    for size, (channels, side) in MAPS.items():
        array = np.random.default_rng(1).random(channels * side * side, np.float32)
        job = job_for(Sample("pad", {"input": array}, {"pads": (0, 0)}))
        job = replace(job, seconds=6 * job.seconds)
        compare(size, "Python", job, drivers.python_client, [drivers.tritonclient])
        for calls in 1, CALLS_THAT_SATURATE[size]:
            modes = "--sync", "--async", "--streaming"
            stock: list[Driver] = [
                partial(drivers.perf_analyzer, concurrency=calls, mode=mode) for mode in modes
            ]
            own = partial(drivers.cpp_client, concurrency=calls)
            compare(size, f"C++, {calls} in flight", job, own, stock)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench interfaces", description=__doc__)
    parser.add_argument("--only", choices=["operators", "triton"])
    parser.add_argument("--device", default="auto", help="for the operators; default: auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of one operator's measurement")
    options = parser.parse_args()

    def job_for(server: Server, sample: Sample) -> Job:
        with deformd.Client(server.address) as client:
            expected = dict(client.run(sample.op, sample.inputs, **sample.attributes))
        return Job(server.address, sample, expected, Path(folder), options.seconds)

    with tempfile.TemporaryDirectory() as folder:
        if options.only != "triton":
            with Server("--device", options.device, "--shared-memory") as server:
                time_operators(partial(job_for, server), options.rounds)
        if options.only != "operators":
            with Server("--device", "cpu") as server, running_triton(Path(folder)) as triton:
                time_beside_triton(partial(job_for, server), options.rounds, triton)


main()
