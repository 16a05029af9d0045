"""How a form makes the next pipe of a chain, whether that form is ours or another library's."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from torch.utils.data import IterDataPipe

from corpuspipes.datapipes import _stages as stages
from corpuspipes.datapipes._chains import Chain, call
from corpuspipes.datapipes._flows import Flow, Piped
from corpuspipes.datapipes._steering import graphs
from corpuspipes.datapipes._steering.foreign import Port, flow_of
from corpuspipes.datapipes._steering.insides import maker_of
from corpuspipes.datapipes._steering.steered import Steered

if TYPE_CHECKING:
    from corpuspipes.datapipes._pipe import Stream

T_co = TypeVar("T_co", covariant=True)

# DataLoader2 and torchdata's disk cache look for these stages in the graph, so they must stay torchdata's.
_PART_OF_A_LOADER = {"fullsync", "on_disk_cache", "pin_memory", "prefetch", "sharding_round_robin_dispatch"}


class Chaining(Steered[T_co]):
    def __init__(self, flow: Flow, chain: Chain, *earlier: IterDataPipe[Any]) -> None:
        super().__init__(flow, *earlier)
        self._chain = chain

    @abstractmethod
    def _stream(self, flow: Flow, chain: Chain, *others: Any) -> "Stream[Any]":
        """The stream of `flow`, which is made from this pipe and the `others`."""

    def _then(self, step: str, *others: object) -> Chain:
        return self._chain.then(step, (pipe._chain for pipe in others if isinstance(pipe, Chaining)))

    def _piped(self, stage: stages.Stage, step: str) -> "Stream[Any]":
        return self._stream(Piped(stage, self._flow), self._then(step))

    def __repr__(self) -> str:
        return self._chain.text

    __str__ = __repr__

    def __getattr__(self, name: str) -> Any:
        """The other forms of torch and torchdata 0.9 run as they are, inside a stream of ours."""
        function = super().__getattr__(name)
        if maker_of(name) not in ("torch", "torchdata") or name in _PART_OF_A_LOADER or "dataframes" in name:
            return function
        return wraps(function)(partial(self._through, name, IterDataPipe.functions[name]))

    def _through(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def port(value: Any) -> Any:
            return Port(flow_of(value)) if isinstance(value, IterDataPipe) and graphs.is_steered(value) else value

        def ours(value: Any) -> Any:
            if not isinstance(value, IterDataPipe) or "DataFrame" in type(value).__name__:
                return value
            others = [*args, *kwargs.values()]  # They stay out of `repr`, since some forms take credentials.
            return self._stream(
                flow_of(value, private=True), self._then(call(name, *[...] * bool(others)), *others), *others
            )

        result = function(Port(self._flow), *map(port, args), **{key: port(value) for key, value in kwargs.items()})
        return type(result)(map(ours, result)) if isinstance(result, list | tuple) else ours(result)
