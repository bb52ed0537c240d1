"""Samples, as Triton's own client sends them."""

from typing import Any

import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype

from harness.samples import Sample, as_text


def arguments(sample: Sample) -> dict[str, Any]:
    """The keywords for `infer` and `async_stream_infer`."""
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in sample.inputs.items()
    ]
    parameters = {
        name: as_text(value) if isinstance(value, list | tuple) else value
        for name, value in sample.attributes.items()
    }
    return {"model_name": sample.op, "inputs": inputs, "parameters": parameters}


def outputs_of(result: Any) -> dict[str, Any]:
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}
