"""Runs deformable convolution, RoI pooling, BorderAlign and padding on a deformd server."""

from deformd._client import AsyncClient, Client
from deformd._credentials import Credentials
from deformd._errors import (
    BusyError,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from deformd._reply import Outputs, Timing
from deformd._server_info import AttributeInfo, OperatorInfo, ServerInfo, TensorInfo
from deformd._tensors import WeightHandle

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AttributeInfo",
    "BusyError",
    "Client",
    "Credentials",
    "DeadlineExceededError",
    "Error",
    "InvalidArgumentError",
    "OperatorInfo",
    "Outputs",
    "ServerInfo",
    "TensorInfo",
    "Timing",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "WeightHandle",
]
