"""The conformance cases, whose expected values come from other implementations."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - it gives numpy a bfloat16.
import numpy as np
import pytest
from safetensors import safe_open

from harness.samples import Sample

_FOLDER = Path(os.environ.get("DEFORMD_CONFORMANCE", "../shared/conformance"))
_ABSENT = f"no conformance cases in {_FOLDER}; DEFORMD_CONFORMANCE names another folder"

each_case = pytest.mark.parametrize(
    "case",
    [pytest.param(file, id=file.stem) for file in sorted(_FOLDER.glob("*.safetensors"))]
    or [pytest.param(None, marks=pytest.mark.skip(reason=_ABSENT))],
)


def check_case(
    case: Path, run: Callable[[Sample], Mapping[str, Any]], error: type[Exception]
) -> None:
    with safe_open(case, "numpy") as file:
        facts, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    inputs = {key[3:]: tensor for key, tensor in tensors.items() if key.startswith("in.")}
    sample = Sample(facts["op"], inputs, json.loads(facts["attrs"]))
    if "error" in facts:
        with pytest.raises(error, match=facts["error"]):
            run(sample)
        return
    outputs = run(sample)
    # Near ties in an argmax may fall either way, and only the C++ reference can judge those.
    for key in tensors.keys() - {f"in.{name}" for name in inputs} - {"out.argmax"}:
        _assert_close(outputs[key.removeprefix("out.")], tensors[key], float(facts["tolerance"]))


def _assert_close(got: Any, want: Any, tolerance: float) -> None:
    assert got.shape == want.shape
    if tolerance == 0:
        assert got.dtype == want.dtype
        assert got.tobytes() == want.tobytes()
    else:
        want = want.astype(np.float64)
        assert np.linalg.norm(got.astype(np.float64) - want) <= tolerance * np.linalg.norm(want)
