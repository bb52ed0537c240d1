"""Random convolutions of the kinds that models use."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import cycle, islice
from random import Random

from peers.deform_conv import OP, Layer
from peers.peer import Row

# These bound the time to make a row's inputs, to check its outputs and to run it.
MAX_ELEMENTS = 12_000_000
MAX_FAN_IN = 10_000
MAX_MULTIPLIES = 20e9


def _plain(random: Random, channels: int = 0, sides: tuple[int, int] = (20, 130)) -> Layer:
    channels = channels or random.choice([32, 64, 64, 96, 128, 192, 256, 256, 512])
    height = random.randint(*sides)
    width = round(height * random.choice([1, 1, 4 / 3, 5 / 3]))
    return Layer(
        input=[random.choice([1, 1, 2, 2, 4, 8, 16]), channels, height, width],
        out_channels=random.choice([channels, channels, 2 * channels, 64, 128, 256]),
        kernel=3,
        pad=1,
        mask=random.random() < 0.75,
        offset_sigma=random.choice([0.5, 1, 2, 2, 4]),
    )


def _narrow_groups(random: Random) -> Layer:
    groups, width = random.choice([2, 4, 8, 16, 32, 64]), random.choice([4, 8, 16, 32])
    return replace(_plain(random, groups * width), out_channels=groups * width, groups=groups)


def _depthwise(random: Random) -> Layer:
    layer = _with_kernel(_plain(random), random.choice([3, 3, 5, 7]))
    channels = layer.input[1]
    offset_groups = random.choice([1, 1, channels // 16])
    return replace(layer, out_channels=channels, groups=channels, offset_groups=offset_groups)


def _offset_groups(random: Random) -> Layer:
    groups, width = random.choice([2, 4, 8, 16]), random.choice([4, 8, 8, 16, 32])
    return replace(_plain(random, groups * width), offset_groups=groups)


def _with_kernel(layer: Layer, kernel: int) -> Layer:
    return replace(layer, kernel=kernel, pad=kernel // 2)


def _dilated(random: Random) -> Layer:
    dilation = random.choice([2, 2, 4, 6, 12])
    return replace(_plain(random), dilation=dilation, pad=dilation)


def _odd_channels(random: Random) -> Layer:
    return replace(_plain(random, random.randint(5, 300)), out_channels=random.randint(2, 300))


def _image_input(random: Random) -> Layer:
    layer = _with_kernel(_plain(random, 3, (96, 400)), random.choice([3, 3, 5, 7]))
    return replace(layer, out_channels=random.choice([16, 32, 64]), stride=random.choice([1, 2]))


FAMILIES: dict[str, Callable[[Random], Layer]] = {
    "wide": lambda random: _plain(random, random.choice([16, 32, 48, 64, 128]), (100, 300)),
    "deep": lambda random: _plain(random, random.choice([384, 512, 768, 1024]), (10, 50)),
    "tiny": lambda random: _plain(random, sides=(3, 14)),
    "groups": _narrow_groups,
    "depthwise": _depthwise,
    "offset-groups": _offset_groups,
    "kernel": lambda random: _with_kernel(_plain(random), random.choice([1, 1, 5, 7])),
    "stride2": lambda random: replace(_plain(random), stride=2),
    "dilated": _dilated,
    "odd": _odd_channels,
    "image": _image_input,
    "far": lambda random: replace(_plain(random), offset_sigma=random.choice([8, 16, 32])),
}


def _is_cheap(layer: Layer) -> bool:
    shapes = layer.shapes()
    images, _, height, width = shapes["offset"]
    outputs = images * layer.out_channels * height * width
    fan_in = math.prod(shapes["weight"][1:])
    elements = outputs + sum(math.prod(shape) for shape in shapes.values())
    return elements <= MAX_ELEMENTS and fan_in <= MAX_FAN_IN and outputs * fan_in <= MAX_MULTIPLIES


def sweep_rows(count: int, seed: int) -> list[Row]:
    """Rows for a workloads file, from each family in turn."""
    random = Random(seed)
    rows = []
    for index, (family, draw) in enumerate(islice(cycle(FAMILIES.items()), count)):
        layer = draw(random)
        while not _is_cheap(layer):
            layer = draw(random)
        shape = "x".join(map(str, layer.input))
        name = f"{index}-{family}-{shape}-o{layer.out_channels}k{layer.kernel}"
        name += f"g{layer.groups}d{layer.offset_groups}"
        rows.append({"name": name, "op": OP, **asdict(layer)})
    return rows
