#!/usr/bin/env python3
"""Runs deformd-bench, then times other libraries on the same rows in the same way.

Options that are not listed here go to deformd-bench: --dtype, --layout, --only, --op and so on.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import deform_conv, pad, report, roi_pool, stopwatch
from peers.peer import Case, Peer, Result
from peers.sweep import sweep_rows

PEERS: list[Peer] = [*deform_conv.PEERS, *pad.PEERS, *roi_pool.PEERS]

# This file is two folders deep both in a bundle and in the repository.
ROOT = Path(__file__).resolve().parents[2]
BUNDLED_BENCH = ROOT / "bin/deformd-bench"
BENCH = BUNDLED_BENCH if BUNDLED_BENCH.exists() else ROOT / "build/bin/deformd-bench"


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], required=True)
    add(
        "--peers",
        nargs="+",
        choices=sorted({peer.name for peer in PEERS}),
        help="default: all that run on the device, but no limits in a sweep",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every CPU library")
    add("--repeats", type=int, default=15, help="timed runs of each row (default: %(default)s)")
    add("--sweep", type=int, metavar="N", help="use N random convolutions as the rows")
    add("--seed", type=int, help="of the sweep; default: a new one")
    add("--bench", type=Path, default=BENCH, help="default: %(default)s")
    add("--json", type=Path, help="write deformd-bench's results here, with the peers' times")
    options, bench_options = parser.parse_known_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not options.bench.is_file():
        parser.error(f"{options.bench} does not exist: build it, or name it with --bench")
    return options, bench_options


def choose_peers(options: argparse.Namespace) -> list[Peer]:
    usable = [peer for peer in PEERS if options.device in peer.devices]
    if options.peers is None:
        return [peer for peer in usable if not (peer.is_limit and options.sweep)]
    if missing := set(options.peers) - {peer.name for peer in usable}:
        sys.exit(f"{', '.join(sorted(missing))} cannot be timed on {options.device}")
    return [peer for peer in usable if peer.name in options.peers]


def run_bench(options: argparse.Namespace, bench_options: list[str]) -> tuple[list[Result], int]:
    """Gives deformd-bench's results and its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "results.json")
        command = [str(options.bench), "--json", str(output), *bench_options]
        for name in ("device", "threads", "repeats"):
            command += [f"--{name}", str(getattr(options, name))]
        if options.sweep:
            seed = random.randrange(10**6) if options.seed is None else options.seed
            print(f"{options.sweep} random rows from seed {seed}", flush=True)
            workloads = Path(folder, "sweep.json")
            workloads.write_text(json.dumps(sweep_rows(options.sweep, seed)))
            command += ["--workloads", str(workloads)]
        status = subprocess.run(command, check=False).returncode
        if not output.exists():
            sys.exit(status)
        return json.loads(output.read_text()), status


def time_peers(results: list[Result], peers: list[Peer], options: argparse.Namespace) -> None:
    """Adds the peers' times to each result. Layouts and paths share a peer's one time."""
    times: dict[tuple[Peer, str, str], float | None] = {}
    for result in results:
        result["peers"] = {}
        for peer in peers:
            if (peer.op, peer.direction) != (result["row"]["op"], result["direction"]):
                continue
            dtype = peer.dtypes.get(result["dtype"])
            if dtype is None:
                continue
            key = (peer, result["name"], dtype)
            if key not in times:
                case = Case(result["row"], dtype, options.device, options.threads)
                times[key] = time_peer(peer, case, options.repeats)
            if (microseconds := times[key]) is not None:
                result["peers"][peer.name] = microseconds


def time_peer(peer: Peer, case: Case, repeats: int) -> float | None:
    try:
        return stopwatch.median_microseconds(peer.prepare(case), case.device, repeats)
    except ImportError as error:
        sys.exit(f"cannot time {peer.name}: {error}. Install it, or leave it out with --peers.")
    except RuntimeError as error:
        print(f"{peer.name} cannot run {case.row['name']!r}: {error}", file=sys.stderr)
        return None


def main() -> int:
    options, bench_options = parse_options()
    peers = choose_peers(options)
    results, status = run_bench(options, bench_options)
    time_peers(results, peers, options)
    print(report.comparison(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
