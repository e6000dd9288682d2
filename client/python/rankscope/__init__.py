"""Endpoint metrics, phases and events for rankscope. Everything works the same with no agent."""

from __future__ import annotations

import functools
import inspect
import json
import math
from typing import Any, Callable, Mapping, TypeVar, cast, overload

from . import _native
from ._native import Request, Stream, step

__all__ = [
    "Counter",
    "Endpoint",
    "Histogram",
    "Phase",
    "Request",
    "Stream",
    "counter",
    "event",
    "handler",
    "histogram",
    "phase",
    "set_rank",
    "step",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_METADATA_DEPTH = 8


class _Named:
    """Is copied and pickled as its arguments, so that a model or a dataset can hold one."""

    def __init__(self, *args: str, **keywords: str) -> None:
        self._remake = functools.partial(type(self), *args, **keywords)

    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        return self._remake, ()


class Endpoint(_native.Endpoint, _Named):
    """One method of one kind of actor. Each verb gives a context manager that records a request."""


class Counter(_native.Counter, _Named):
    """A total that only grows. `counter` makes one."""


class Histogram(_native.Histogram, _Named):
    """A distribution of values. `histogram` makes one."""


class Phase(_native.Phase, _Named):
    """A context manager that threads may share and nest. `phase` makes one."""


def _flatten(labels: Mapping[str, object]) -> list[str]:
    return [word for key, value in labels.items() for word in (key, str(value))]


def counter(name: str, /, **labels: object) -> Counter:
    """The counter with this name and these labels."""
    return Counter(name, *_flatten(labels))


def histogram(name: str, /, **labels: object) -> Histogram:
    """The histogram with this name and these labels."""
    return Histogram(name, *_flatten(labels))


@functools.lru_cache(maxsize=1024)
def phase(name: str) -> Phase:
    """Name what this thread does within a `with` block."""
    return Phase(name)


def _to_json(value: object, depth: int) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if not depth:
        return "..."
    if isinstance(value, dict):
        return {str(key): _to_json(item, depth - 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_to_json(item, depth - 1) for item in value]
    return str(value)


def event(type: str, message: str = "", /, **metadata: object) -> None:
    """Record that something happened. "warning", "error" and "critical" make alert markers.

    Metadata that JSON cannot hold is recorded as its `str`.
    """
    text = json.dumps(_to_json(metadata, _METADATA_DEPTH), separators=(",", ":"))
    _native.event(type, message, text)


def set_rank(rank: int, world_size: int | None = None) -> None:
    """Say which rank this process is, where no launcher does."""
    _native.set_rank(rank, world_size or 0)


def _actor_of(function: Callable[..., Any]) -> str:
    owner = getattr(function, "__qualname__", "").split(".")[-2:-1]
    return str(owner[0] if owner and owner[0] != "<locals>" else function.__module__)


def _handling(function: Callable[..., Any], endpoint: Endpoint) -> Callable[..., Any]:
    def handle(*args: Any, **keywords: Any) -> Any:
        with endpoint.handle():
            return function(*args, **keywords)

    async def handle_coroutine(*args: Any, **keywords: Any) -> Any:
        with endpoint.handle():
            return await function(*args, **keywords)

    def handle_generator(*args: Any, **keywords: Any) -> Any:
        with endpoint.handle():
            return (yield from function(*args, **keywords))

    async def handle_async_generator(*args: Any, **keywords: Any) -> Any:
        with endpoint.handle():
            generator = function(*args, **keywords)
            resume = generator.asend(None)
            while True:
                try:
                    item = await resume
                except StopAsyncIteration:
                    return
                try:
                    resume = generator.asend((yield item))
                except BaseException as thrown:
                    resume = generator.athrow(thrown)

    if inspect.iscoroutinefunction(function):
        return handle_coroutine
    if inspect.isasyncgenfunction(function):
        return handle_async_generator
    return handle_generator if inspect.isgeneratorfunction(function) else handle


@overload
def handler(function: _Function, /) -> _Function: ...
@overload
def handler(
    *, method: str | None = None, actor: str | None = None
) -> Callable[[_Function], _Function]: ...
def handler(
    function: _Function | None = None, /, *, method: str | None = None, actor: str | None = None
) -> _Function | Callable[[_Function], _Function]:
    """Record each run of a function, coroutine or generator as the callee's side of a request.

    The method is the function's name by default, and the actor its class or else its module.
    """

    def decorate(target: _Function) -> _Function:
        endpoint = Endpoint(
            method or target.__name__, _actor_of(target) if actor is None else actor
        )
        return cast(_Function, functools.wraps(target)(_handling(target, endpoint)))

    return decorate if function is None else decorate(function)
