"""Ways to send one request over and over. Each checks a first result, or has its program do so."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton

import deformd
from harness.samples import Sample, as_text
from harness.server import PROGRAMS
from harness.triton import arguments, outputs_of


@dataclass(frozen=True)
class Job:
    address: str
    sample: Sample
    expected: dict[str, Any]
    folder: Path
    seconds: float


@dataclass(frozen=True)
class Speed:
    per_second: float
    median_ms: float


def _time(job: Job, call: Callable[[], object]) -> Speed:
    times: list[float] = []
    end = time.perf_counter() + job.seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return Speed(len(times) / sum(times), 1e3 * statistics.median(times))


def _check_and_time(job: Job, call: Callable[[], dict[str, Any]]) -> Speed:
    np.testing.assert_equal(dict(call()), job.expected)
    return _time(job, call)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _request_options(job: Job) -> list[str]:
    options = [f"--server={job.address}"]
    for name, array in job.sample.inputs.items():
        np.save(job.folder / f"{name}.npy", array)
        options.append(f"--in={name}={job.folder}/{name}.npy")
    return options + [f"--attr={n}={as_text(value)}" for n, value in job.sample.attributes.items()]


def cpp_client(job: Job, concurrency: int = 1) -> Speed:
    report = job.folder / "report.json"
    load = [f"--concurrency={concurrency}", f"--duration={job.seconds}s", "--warmup=200ms"]
    # It always checks a first reply, unless the share is 0.
    rest = ["--check=1e-9", f"--json={report}", *_request_options(job)]
    _run(PROGRAMS / "deformd-load", f"--op={job.sample.op}", *load, *rest)
    figures = json.loads(report.read_text())
    return Speed(figures["requests_per_second"], figures["p50_ms"])


def command_line(job: Job) -> Speed:
    out = job.folder / "out"
    command = [str(PROGRAMS / "deformctl"), "run", job.sample.op, *_request_options(job)]
    speed = _time(job, lambda: _run(*command, f"--out={out}"))
    np.testing.assert_equal(
        {name: np.load(out / f"{name}.npy") for name in job.expected}, job.expected
    )
    return speed


def python_client(job: Job, shared_memory: bool = False) -> Speed:
    op = job.sample.op
    with deformd.Client(job.address, shared_memory=shared_memory) as client:
        infos = client.describe().operators[op].inputs
        inputs = {
            name: deformd.WeightHandle(array) if infos[name].weight else array
            for name, array in job.sample.inputs.items()
        }
        return _check_and_time(job, lambda: client.run(op, inputs, **job.sample.attributes))


def tritonclient(job: Job) -> Speed:
    with triton.InferenceServerClient(job.address) as client:
        return _check_and_time(job, lambda: outputs_of(client.infer(**arguments(job.sample))))


def perf_analyzer(job: Job, concurrency: int, mode: str) -> Speed:
    """It makes its own data, and checks no result.

    It keeps copies of every tensor, so only a count of requests bounds its memory. With one, it
    rounds its time up to seconds, so the rate is read from the server's statistics.
    """
    sample = job.sample
    sent_bytes = sum(array.nbytes for array in sample.inputs.values())
    count = min(round(6000 * job.seconds), (1 << 30) // sent_bytes)
    if mode == "--sync":
        concurrency = min(concurrency, 16)  # It has hung with a thread for each of 64 calls.
    command = [
        *("timeout", "--signal=KILL", "60", "prlimit", f"--data={8 << 30}"),
        *("perf_analyzer", "-i", "grpc", "-u", job.address, mode),
        *("-m", sample.op, f"--concurrency-range={concurrency}", f"--request-count={count}"),
        *(f"--shape={name}:{as_text(array.shape)}" for name, array in sample.inputs.items()),
        *(f"--request-parameter={n}:{as_text(v)}:string" for n, v in sample.attributes.items()),
    ]
    with triton.InferenceServerClient(job.address) as client:

        def progress() -> tuple[float, int]:
            time.sleep(0.03)
            answered = client.get_inference_statistics(sample.op).model_stats[0].inference_count
            return time.perf_counter(), answered

        points = [progress()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                points.append(progress())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    steady = [point for point in points if count / 5 <= point[1] - points[0][1] < count]
    rate = statistics.linear_regression(*zip(*steady, strict=True)).slope
    return Speed(rate, 1e3 * concurrency / rate)
