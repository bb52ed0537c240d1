"""The table of deformd's times beside the peers'."""

from collections import defaultdict
from statistics import geometric_mean

from peers.peer import Result


def comparison(results: list[Result]) -> str:
    """A table and a summary for each type, layout, path and offsets. Above 1 favours deformd."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if "failure" not in result:
            labels = [result[name] for name in ("dtype", "layout", "asked_path")]
            if "offsets" in result["row"]:
                labels.append(result["row"]["offsets"])
            groups[" ".join(labels)].append(result)
    tables = [line for title, group in groups.items() for line in _table(title, group)]
    summaries = [line for title, group in groups.items() for line in _summary(title, group)]
    failures = [
        f"FAILED and left out: {result['name']} {result['dtype']} {result['layout']}"
        f" {result['asked_path']}"
        for result in results
        if "failure" in result
    ]
    return "\n".join([*tables, "", *summaries, *failures])


def _peers_in(group: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in group for name in result["peers"]))


def _ratio(result: Result, peer: str) -> float:
    return float(result["peers"][peer] / result["microseconds"])


def _table(title: str, group: list[Result]) -> list[str]:
    peers = _peers_in(group)
    width = max(len(title), *(len(result["name"]) for result in group))
    heading = f"{title:<{width}} {'path':<12} {'deformd us':>11}"
    lines = ["", heading + "".join(f" {peer + ' us':>15} {'ratio':>6}" for peer in peers)]
    for result in group:
        line = f"{result['name']:<{width}} {result['path']:<12} {result['microseconds']:>11.1f}"
        for peer in peers:
            if peer in result["peers"]:
                line += f" {result['peers'][peer]:>15.1f} {_ratio(result, peer):>6.2f}"
            else:
                line += f" {'-':>15} {'-':>6}"
        lines.append(line)
    return lines


def _summary(title: str, group: list[Result]) -> list[str]:
    lines = []
    for peer in _peers_in(group):
        ratios = {each["name"]: _ratio(each, peer) for each in group if peer in each["peers"]}
        worst = min(ratios, key=ratios.__getitem__)
        lines.append(
            f"{title}: {geometric_mean(ratios.values()):.2f} times {peer} over {len(ratios)} rows,"
            f" worst {ratios[worst]:.2f} on {worst}"
        )
    return lines
