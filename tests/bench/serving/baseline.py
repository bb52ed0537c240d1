#!/usr/bin/env python3
"""The server that deformd is measured against: grpcio in front of torchvision's deform_conv2d.

It answers the native API's Run call. Weights stay on the device, by digest. Each thread of its pool
has a CUDA stream and pinned buffers, so copies and kernels of different requests overlap.
"""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import torch
from google.protobuf import descriptor_pb2, message_factory
from torchvision.ops import deform_conv2d

THREADS = 8
DTYPES = {10: torch.float16, 12: torch.float32}


def ints(request: Any, name: str, default: int) -> tuple[int, int]:
    value = request.attributes[name]
    values = value.ints_value.values or [value.int_value or default]
    return values[0], values[-1]


class Baseline:
    def __init__(self, device: str, response_type: Any) -> None:
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.response_type = response_type
        self.weights: dict[bytes, Any] = {}
        self.thread = threading.local()

    def start_thread(self) -> None:
        self.thread.pinned = {}
        if self.on_gpu:
            torch.cuda.set_stream(torch.cuda.Stream())

    def pinned_like(self, name: str, tensor: Any) -> Any:
        key = (name, tensor.shape, tensor.dtype)
        if key not in self.thread.pinned:
            self.thread.pinned[key] = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        return self.thread.pinned[key]

    def load(self, tensor: Any) -> Any:
        if tensor.sha256 in self.weights:
            return self.weights[tensor.sha256]
        host = torch.frombuffer(tensor.data, dtype=DTYPES[tensor.dtype]).view(*tensor.shape)
        if tensor.sha256:
            return self.weights.setdefault(tensor.sha256, host.to(self.device))
        if not self.on_gpu:
            return host
        return self.pinned_like(tensor.name, host).copy_(host).to(self.device, non_blocking=True)

    def run(self, request: Any, _context: Any) -> Any:
        with torch.inference_mode():
            output = deform_conv2d(
                **{tensor.name: self.load(tensor) for tensor in request.inputs},
                stride=ints(request, "stride", 1),
                padding=ints(request, "padding", 0),
                dilation=ints(request, "dilation", 1),
            )
            if self.on_gpu:
                output = self.pinned_like("output", output).copy_(output)
        response = self.response_type()
        result = response.outputs.add(name="output", dtype=request.inputs[0].dtype)
        result.shape.extend(output.shape)
        result.data = output.numpy().tobytes()
        return response


def main() -> None:
    warnings.filterwarnings("ignore", "The given buffer is not writable")
    torch.set_num_threads(1)  # Requests already run side by side.
    descriptors = Path(__file__ + ".descriptors").read_bytes()
    types = message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    )
    baseline = Baseline(sys.argv[1], types["deformd.v1.RunResponse"])
    run = grpc.unary_unary_rpc_method_handler(
        baseline.run,
        types["deformd.v1.RunRequest"].FromString,
        baseline.response_type.SerializeToString,
    )
    server = grpc.server(
        ThreadPoolExecutor(THREADS, initializer=baseline.start_thread),
        [grpc.method_handlers_generic_handler("deformd.v1.OperatorService", {"Run": run})],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
