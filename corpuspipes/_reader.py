"""Readers for formats that the package does not know."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

from corpuspipes._index.iterators import joined
from corpuspipes._ops.base import Node
from corpuspipes._ops.mapping import Alias, Map
from corpuspipes._ops.sources import Spool
from corpuspipes._ops.wording import call
from corpuspipes.datapipes._pipe import Records

T = TypeVar("T")


class DatasetReader(ABC, Generic[T]):
    """Reads a format of your own. Subclass it with three methods, and `read` gives a seekable pipe of instances.

    Example:
        >>> import corpuspipes as cp
        >>> class Pairs(cp.DatasetReader):
        ...     def read_raw_data(self, path):
        ...         with open(path, encoding="utf-8") as file:
        ...             yield from file
        ...     def deserialize_raw_data(self, raw):
        ...         return dict(zip(["source", "target"], raw.strip().split(" => ")))
        ...     def make_instance(self, source, target):
        ...         return source, target
        >>> Pairs().read("pairs.txt").to_map_dataset()[1]
        ('katze', 'cat')
    """

    @abstractmethod
    def read_raw_data(self, path: Any) -> Iterable[Any]:
        """Yield the rawest records, cheaply. This runs once in each rank, and the records must pickle.

        Args:
            path: What was given to `read`.
        """

    @abstractmethod
    def deserialize_raw_data(self, raw: Any) -> Mapping[str, Any]:
        """Turn a raw record into the arguments of `make_instance`. This runs in the worker that needs the record.

        Args:
            raw: One item of `read_raw_data`.
        """

    @abstractmethod
    def make_instance(self, *args: Any, **fields: Any) -> T:
        """Make an instance from the fields. This runs in that worker too.

        Args:
            *args: None are passed. Name the fields as your method's arguments.
            **fields: What `deserialize_raw_data` returned.
        """

    def read(self, path: Any) -> Records[T]:
        """The instances in `path`, as a seekable pipe.

        Args:
            path: Passed to `read_raw_data` as it is, so it need not be a path.

        Example:
            >>> import corpuspipes as cp
            >>> class Words(cp.DatasetReader):
            ...     read_raw_data = staticmethod(str.split)
            ...     deserialize_raw_data = staticmethod(lambda raw: {"word": raw})
            ...     make_instance = staticmethod(lambda word: word.title())
            >>> list(Words().read("red kite"))
            ['Red', 'Kite']
        """
        text = call(f"{type(self).__name__}().read", path)
        raw = joined(map(self.read_raw_data, [path]))  # Nothing is read until a record is needed.
        instances = Node(Map(_Instantiate(self)), Node(Spool(raw, text)))
        return Records(Node(Alias("DatasetReader", {}, text=text), instances))


class _Instantiate(Generic[T]):
    def __init__(self, reader: DatasetReader[T]) -> None:
        self._reader = reader

    def __call__(self, raw: Any) -> T:
        return self._reader.make_instance(**self._reader.deserialize_raw_data(raw))
