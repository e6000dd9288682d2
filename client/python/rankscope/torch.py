"""PyTorch in one line: `rankscope.torch.instrument()`.

It patches classes rather than objects, so it may be called before or after the model is made, and
leaves nothing on a model to be pickled or scripted. Code that torch.compile traces is left alone.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from types import FrameType
from typing import Any, Callable, TypeVar

import torch
import torch.distributed
from torch.compiler import is_dynamo_compiling
from torch.optim import optimizer as optimizers
from torch.utils.data import dataloader

from . import Endpoint, Phase, Request, step

__all__ = ["instrument"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_DATA, _FORWARD = Phase("data"), Phase("forward")
_BACKWARD, _OPTIMIZER = Phase("backward"), Phase("optimizer")

# The methods of ProcessGroup, under the names of several releases, and which argument each sends.
_COLLECTIVES: dict[str, tuple[str, int | None]] = {
    "allreduce": ("all_reduce", 0),
    "allreduce_coalesced": ("all_reduce", 0),
    "broadcast": ("broadcast", 0),
    "reduce": ("reduce", 0),
    "allgather": ("all_gather", 1),
    "allgather_coalesced": ("all_gather", 1),
    "allgather_into_tensor_coalesced": ("all_gather", 1),
    "all_gather_single": ("all_gather", 1),
    "all_gather_single_coalesced": ("all_gather", 1),
    "_allgather_base": ("all_gather", 1),
    "gather": ("gather", 1),
    "scatter": ("scatter", 0),
    "reduce_scatter": ("reduce_scatter", 1),
    "reduce_scatter_single": ("reduce_scatter", 1),
    "reduce_scatter_single_coalesced": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced": ("reduce_scatter", 1),
    "_reduce_scatter_base": ("reduce_scatter", 1),
    "alltoall": ("all_to_all", 1),
    "alltoall_base": ("all_to_all", 1),
    "all_to_all_single": ("all_to_all", 1),
    "barrier": ("barrier", None),
    "send": ("send", 0),
    "recv": ("recv", 0),
    "recv_anysource": ("recv", 0),
}
_POINT_TO_POINT = ("send", "recv")


class _Thread(threading.local):
    busy = False  # In a phase of ours, within which modules make no phase of their own.
    optimizer_frame: FrameType | None = None  # Of the outermost step in progress.
    gradient_bytes = 0  # That DDP will reduce in the next backward pass.


_thread = _Thread()
_instrumented = threading.Lock()
_requests: dict[int, tuple[Request, weakref.ref[Any]]] = {}  # By the id of their Work.
_stepped: dict[int, weakref.ref[Any]] = {}  # The optimizers that have had their turn in this step.
_gradient_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_gradient_sync = Endpoint("all_reduce", actor="DistributedDataParallel")


def _uncompiled(function: _Function) -> _Function:
    """Keep torch.compile from taking a wrapper for the job's own code after a graph break."""
    from torch._dynamo import eval_frame

    eval_frame.skip_code(function.__code__)
    return function


def _patch(owner: object, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(_uncompiled(make(original))))


def _size_of(value: object) -> int:
    if isinstance(value, torch.Tensor):
        return int(value.numel() * value.element_size())
    return sum(map(_size_of, value)) if isinstance(value, (list, tuple)) else 0


def _collective(method: str, sent: int | None, original: Callable[..., Any]) -> Callable[..., Any]:
    endpoint = Endpoint(method, actor="torch.distributed")
    verb = endpoint.call_one if method in _POINT_TO_POINT else endpoint.call

    def collective(group: Any, /, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():
            return original(group, *args, **keywords)
        request = verb(_size_of(args[sent]) if sent is not None and sent < len(args) else None)
        request.__enter__()
        try:
            work = original(group, *args, **keywords)
        except BaseException as error:
            request.__exit__(type(error))
            raise
        if work is None:
            request.__exit__(None)
        else:
            # The callback runs `pop(key, reference)` if the work is let go without a wait.
            forget = functools.partial(_requests.pop, id(work))
            _requests[id(work)] = request, weakref.ref(work, forget)
        return work

    return collective


def _ending(request: Request, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call the function, and end with its outcome a request that has begun elsewhere."""
    try:
        result = function(*args, **keywords)
    except BaseException as error:
        request.__exit__(type(error))
        raise
    request.__exit__(None)
    return result


def _waiting(original: Callable[..., Any]) -> Callable[..., Any]:
    def wait(work: Any, /, *args: Any, **keywords: Any) -> Any:
        pending = None if is_dynamo_compiling() else _requests.pop(id(work), None)
        if pending is None:
            return original(work, *args, **keywords)
        return _ending(pending[0], original, work, *args, **keywords)

    return wait


def _end_failed_step() -> None:
    """An optimizer that raises calls no hook, so its phase ends when the next one begins."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not _thread.optimizer_frame:
        frame = frame.f_back
    if frame is None:
        _thread.optimizer_frame = None
        _OPTIMIZER.__exit__(None)


def _in_phase(phase: Phase, original: Callable[..., Any]) -> Callable[..., Any]:
    def in_phase(*args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or _thread.busy:
            return original(*args, **keywords)
        if _thread.optimizer_frame is not None:
            _end_failed_step()
        _thread.busy = True
        try:
            with phase:
                return original(*args, **keywords)
        finally:
            _thread.busy = False

    return in_phase


def _in_forward(original: Callable[..., Any]) -> Callable[..., Any]:
    """Module.__call__ only chooses between two attributes, so an inner call skips that layer."""
    in_phase = _uncompiled(_in_phase(_FORWARD, original))
    code = getattr(original, "__code__", None)
    if code is None or code.co_names != ("_compiled_call_impl", "_call_impl"):
        return in_phase

    def call(module: Any, /, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():
            return original(module, *args, **keywords)
        if _thread.busy and module._compiled_call_impl is None:
            return module._call_impl(*args, **keywords)
        return in_phase(module, *args, **keywords)

    return call


def _noting_gradients(original: Callable[..., Any]) -> Callable[..., Any]:
    def post_forward(ddp: Any, /, *args: Any, **keywords: Any) -> Any:
        if not is_dynamo_compiling() and ddp.require_backward_grad_sync and torch.is_grad_enabled():
            size = _gradient_bytes.get(ddp)
            if size is None:
                size = _size_of([each for each in ddp.parameters() if each.requires_grad])
                _gradient_bytes[ddp] = size
            _thread.gradient_bytes = size
        return original(ddp, *args, **keywords)

    return post_forward


def _timing_gradient_sync(original: Callable[..., Any]) -> Callable[..., Any]:
    """DDP reduces gradients in C++, and waits for them in a callback at the end of backward.

    Callbacks run in the order of queueing, so one queued at the start marks where that wait begins.
    """
    from torch._dynamo import compiled_autograd

    queue_callback = torch.autograd.Variable._execution_engine.queue_callback

    @_uncompiled
    def begin_later(request: Request, gradients: object) -> None:
        queue_callback(request.__enter__)

    def backward(tensors: Any, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or not _thread.gradient_bytes:
            return original(tensors, *args, **keywords)
        request = _gradient_sync.call(_thread.gradient_bytes)
        _thread.gradient_bytes = 0
        root = tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
        node = getattr(root, "grad_fn", None)
        if node is None or compiled_autograd.compiled_autograd_enabled:
            return original(tensors, *args, **keywords)
        hook = node.register_prehook(functools.partial(begin_later, request))
        try:
            return _ending(request, original, tensors, *args, **keywords)
        finally:
            hook.remove()

    return backward


def _before_step(optimizer: object, args: object, keywords: object) -> None:
    if is_dynamo_compiling():
        return
    if _thread.optimizer_frame is not None:
        _end_failed_step()
    if _thread.optimizer_frame is None:
        _thread.optimizer_frame = sys._getframe(1)
        _OPTIMIZER.__enter__()


def _after_step(optimizer: object, args: object, keywords: object) -> None:
    if is_dynamo_compiling() or _thread.optimizer_frame is not sys._getframe(1):
        return
    _thread.optimizer_frame = None
    _OPTIMIZER.__exit__(None)
    # Several optimizers that take turns make one step between them.
    if id(optimizer) in _stepped or all(other() is None for other in _stepped.values()):
        _stepped.clear()
        step()
    _stepped[id(optimizer)] = weakref.ref(optimizer)


def _instrument_distributed() -> None:
    group = torch.distributed.ProcessGroup
    for name, (method, sent) in _COLLECTIVES.items():
        if hasattr(group, name):
            _patch(group, name, functools.partial(_collective, method, sent))
    _patch(torch.distributed.Work, "wait", _waiting)
    _patch(torch.nn.parallel.DistributedDataParallel, "_post_forward", _noting_gradients)
    _patch(torch.autograd, "backward", _timing_gradient_sync)


def instrument(*, collectives: bool = True) -> None:
    """Record collectives as endpoints, the parts of a training step as phases, and count steps.

    With `collectives=False` they are left to the agent, which reads them from PyTorch's recorder.
    Calling it again does nothing.
    """
    if not _instrumented.acquire(blocking=False):
        return
    _uncompiled(_size_of)
    _uncompiled(_ending)
    _uncompiled(_end_failed_step)
    if collectives and torch.distributed.is_available():
        _instrument_distributed()
    _patch(dataloader._BaseDataLoaderIter, "__next__", functools.partial(_in_phase, _DATA))
    _patch(torch.nn.Module, "__call__", _in_forward)
    _patch(torch.autograd, "backward", functools.partial(_in_phase, _BACKWARD))
    # The wrapper that calls the hooks has no tensor work. Compiled, it would skip them.
    _uncompiled(optimizers.Optimizer.profile_hook_step(lambda: None))
    optimizers.register_optimizer_step_pre_hook(_uncompiled(_before_step))
    optimizers.register_optimizer_step_post_hook(_uncompiled(_after_step))
