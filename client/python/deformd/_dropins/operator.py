"""Makes one of deformd's operators a torch.library operator, with autograd."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from deformd._dropins import backends
from deformd._dropins.signature import Attributes, Signature

# From a call's arguments, and for Keep its result too.
Fake: TypeAlias = Callable[..., list[Tensor | None]]
Keep: TypeAlias = Callable[..., tuple[Sequence[Tensor | None], Attributes]]

_LIBRARY = torch.library.Library("deformd", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# PyTorch is removing TorchScript.
_is_tracing = getattr(torch._C, "_is_tracing", lambda: False)


class Operator:
    """Calling it is calling torch.ops.deformd.NAME.

    PyTorch's dispatcher takes longer to reach Python than a small layer takes to run. So a call
    that nothing traces or intercepts goes to the same kernel and gradient directly.
    """

    def __init__(
        self, name: str, arguments: str, outputs: str, fake: Fake, unsent: Sequence[str] = ()
    ) -> None:
        """Defines the operator.

        Args:
            name: As deformd knows it.
            arguments: Its tensors and then its attributes, in PyTorch's schema language. With a
                last one called output_mask, it gives a list of the outputs that that names.
            outputs: Their names.
            fake: Gives an uninitialised tensor for each output.
            unsent: The last attributes, if only the backward pass takes them.
        """
        parsed = [argument.split() for argument in arguments.split(",")]
        self._tensors = sum(kind.startswith("Tensor") for kind, _ in parsed)
        self._masked = parsed[-1][1] == "output_mask"
        self._sent = len(parsed) - self._masked - len(unsent)
        self._ends_in_scalar = parsed[-1][0] == "Scalar"
        self._outputs = tuple(outputs.split())
        names = tuple(name for _, name in parsed)
        self._signature = Signature(name, names[: self._tensors], names[self._tensors : self._sent])
        self._backward: Operator | None = None
        self._checks_values = True

        returns = "Tensor[]" if self._masked else f"({', '.join(['Tensor'] * len(self._outputs))})"
        _LIBRARY.define(f"{name}({arguments}) -> {returns}", tags=torch.Tag.pt2_compliant_tag)
        _LIBRARY.impl(name, self._dispatched, "CompositeExplicitAutograd")
        self._op = getattr(torch.ops.deformd, name).default
        self._fake = fake
        torch.library.register_fake(self._op, self._faked, lib=_LIBRARY)
        torch.library.register_autograd(
            self._op, self._gradients, setup_context=self._save, lib=_LIBRARY
        )
        methods = {"forward": staticmethod(self._record), "backward": staticmethod(self._gradients)}
        self._function: Any = type(name, (torch.autograd.Function,), methods)
        # Function.apply's own Python serves only torch.func, which takes the dispatcher here.
        self._apply = super(torch.autograd.Function, self._function).apply  # type: ignore[misc]

    def differentiate(self, backward: "Operator", targets: str, keep: Keep) -> None:
        """Gives it a gradient.

        Args:
            backward: Takes the first output's gradient, and then what `keep` gives.
            targets: The inputs whose gradients are that operator's outputs, in its order.
            keep: Gives the tensors and the attributes to save.
        """
        self._backward = backward
        # Autograd gives it only what this operator has checked or made.
        backward._checks_values = False
        self._targets = [self._signature.inputs.index(name) for name in targets.split()]
        self._keep = keep

    def __call__(self, *arguments: Any) -> Any:
        """Lists of attributes come as tuples."""
        if torch.compiler.is_compiling():
            return self._op(*arguments)
        if forward_ad._current_level >= 0:
            # This refuses a tangent, which the dispatcher would silently drop.
            return self._function.apply(*arguments)
        if _is_intercepted() or arguments[0].is_meta:
            return self._op(*arguments)
        needs_gradient = False
        for tensor in arguments[: self._tensors]:
            if tensor is not None:
                if type(tensor) not in _PLAIN_TYPES:
                    return self._op(*arguments)
                needs_gradient |= tensor.requires_grad
        if needs_gradient and torch.is_grad_enabled():
            return self._apply(*arguments)
        return self._run(arguments, self._checks_values)

    def _run(self, arguments: tuple[Any, ...], check_values: bool = True) -> Any:
        attributes = arguments[self._tensors : self._sent]
        if self._ends_in_scalar:
            # As text it is exact, and as a plan's key it tells -0.0 from 0.0.
            attributes = (*attributes[:-1], str(attributes[-1]))
        outputs = tuple(compress(self._outputs, arguments[-1])) if self._masked else self._outputs
        if not outputs:
            return []
        tensors = arguments[: self._tensors]
        return self._result(
            backends.run(self._signature, tensors, attributes, outputs, check_values)
        )

    def _result(self, outputs: list[Tensor]) -> Any:
        if self._masked:
            return outputs
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _dispatched(self, *arguments: Any) -> Any:
        return self._run(_hashable(arguments))

    def _faked(self, *arguments: Any) -> Any:
        attributes = arguments[self._tensors : self._sent]
        outputs = [
            torch.empty_like(fake, memory_format=self._signature.memory_format(name, attributes))
            if fake is not None
            else None
            for name, fake in zip(self._outputs, self._fake(*arguments), strict=True)
        ]
        return self._result(list(compress(outputs, arguments[-1])) if self._masked else outputs)

    def _record(self, ctx: Any, *arguments: Any) -> Any:
        result = self._run(arguments)
        self._save(ctx, arguments, result)
        return tuple(result) if self._masked else result

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if self._backward is not None:
            tensors, attributes = self._keep(output, *inputs)
            ctx.save_for_backward(*tensors)
            ctx.attributes = _hashable(attributes)
            # Or autograd would make zeros as the gradient of an argmax.
            ctx.set_materialize_grads(False)

    def _gradients(self, ctx: Any, gradient: Any, *_: Any) -> tuple[Tensor | None, ...]:
        if self._backward is None:
            raise NotImplementedError(f"{self._signature.name} has no derivative")
        needed = ctx.needs_input_grad
        gradients = [None] * len(needed)
        if gradient is None:
            return tuple(gradients)
        arguments = (gradient, *ctx.saved_tensors, *ctx.attributes)
        if self._backward._masked:
            mask = tuple([needed[target] for target in self._targets])
            results = self._backward(*arguments, mask)
            for target, result in zip(compress(self._targets, mask), results, strict=True):
                gradients[target] = result
        elif needed[self._targets[0]]:
            gradients[self._targets[0]] = self._backward(*arguments)
        return tuple(gradients)


def _hashable(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([tuple(value) if isinstance(value, list) else value for value in arguments])


def _is_intercepted() -> bool:
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or _is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
    )
