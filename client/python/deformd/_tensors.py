"""Between numpy arrays or torch tensors and the bytes that travel."""

import hashlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from deformd import _wire
from deformd._cache_guess import CacheGuess
from deformd._errors import InvalidArgumentError

DTYPE_NAMES = _wire.enum_names("DataType", "DATA_TYPE_")
DTYPE_NUMBERS = {name: number for number, name in DTYPE_NAMES.items()}

# numpy has no bfloat16 of its own, so those elements are held as their bits.
_STORAGE = {name: np.dtype("int16" if name == "bfloat16" else name) for name in DTYPE_NUMBERS}
# numpy takes microseconds to work out a type's name.
_NAMES_BY_SCALAR = {np.dtype(name).type: name for name in _STORAGE if name != "bfloat16"}


@dataclass(slots=True)
class Dense:
    """A tensor's elements in host memory: row-major and little-endian."""

    dtype: str
    array: npt.NDArray[Any]

    @staticmethod
    def empty(dtype: str, shape: tuple[int, ...]) -> "Dense":
        return Dense(dtype, np.empty(shape, _STORAGE[dtype]))

    @staticmethod
    def of(tensor: Any, what: str) -> "Dense":
        """Shares the tensor's memory where its layout allows."""
        if is_torch(tensor):
            dtype = _checked(str(tensor.dtype).removeprefix("torch."), what)
            if dtype == "bfloat16":
                tensor = tensor.resolve_neg().view(sys.modules["torch"].int16)
            return Dense(dtype, tensor.contiguous().numpy(force=True))
        array = np.asarray(tensor)
        dtype = _NAMES_BY_SCALAR.get(array.dtype.type) or _checked(array.dtype.name, what)
        if dtype == "bfloat16":
            array = array.view(np.int16)
        return Dense(dtype, np.asarray(array, _STORAGE[dtype], order="C"))

    @property
    def bytes(self) -> memoryview:
        return self.array.reshape(-1).view(np.uint8).data

    def like(self, torch_input: Any | None) -> Any:
        """As a torch tensor on the device of `torch_input`, or without one as a numpy array."""
        if torch_input is None:
            # A bfloat16 output comes from a bfloat16 input, whose maker has told numpy of the type.
            return self.array.view("bfloat16") if self.dtype == "bfloat16" else self.array
        torch = sys.modules["torch"]
        tensor = torch.from_numpy(self.array)
        if self.dtype == "bfloat16":
            tensor = tensor.view(torch.bfloat16)
        return tensor.to(torch_input.device)


def is_torch(tensor: object) -> bool:
    # Nobody holds a torch tensor without having imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def _checked(dtype: str, what: str) -> str:
    if dtype not in DTYPE_NUMBERS:
        raise InvalidArgumentError(
            f"{what} has the type {dtype}, expected one of {', '.join(DTYPE_NUMBERS)}"
        )
    return dtype


class WeightHandle:
    """A copy of a tensor that travels only until the server has it.

    The copy cannot change, so the server never holds an older form of it. After changing the
    original, make a new handle.
    """

    def __init__(self, tensor: Any) -> None:
        source = Dense.of(tensor, "the weight")
        self._dense = Dense(source.dtype, source.array.copy())
        self._digest = hashlib.sha256(self._dense.bytes).digest()
        self._guess = CacheGuess()

    def __repr__(self) -> str:
        dense = self._dense
        return f"WeightHandle({dense.dtype}{list(dense.array.shape)}, {self._digest.hex()[:12]})"
