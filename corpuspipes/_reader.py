"""Readers for formats that the package does not know."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from corpuspipes._leaves.spool import Spooled
from corpuspipes.datapipes._chains import call
from corpuspipes.datapipes._records import Records

T = TypeVar("T")


class DatasetReader(ABC, Generic[T]):
    """Subclass it with three methods, and `read` gives a seekable pipe of instances."""

    @abstractmethod
    def read_raw_data(self, path: Any) -> Iterable[Any]:
        """Yield the rawest records, cheaply. This runs once in each rank, and the records must pickle."""

    @abstractmethod
    def deserialize_raw_data(self, raw: Any) -> Mapping[str, Any]:
        """Turn a raw record into the arguments of `make_instance`. This runs in the worker that needs the record."""

    @abstractmethod
    def make_instance(self, *args: Any, **fields: Any) -> T:
        """Make an instance from the fields. This runs in that worker too."""

    def read(self, path: Any) -> Records[T]:
        """The instances in `path`, which is passed to `read_raw_data` as it is."""
        return Records(Spooled(_RawRecords(self, path)), step=call(f"{type(self).__name__}().read", path)).map(
            _Instantiate(self)
        )


class _RawRecords:
    def __init__(self, reader: DatasetReader[Any], path: Any) -> None:
        self._reader, self._path = reader, path

    def __iter__(self) -> Iterator[Any]:
        return iter(self._reader.read_raw_data(self._path))


class _Instantiate(Generic[T]):
    def __init__(self, reader: DatasetReader[T]) -> None:
        self._reader = reader

    def __call__(self, raw: Any) -> T:
        return self._reader.make_instance(**self._reader.deserialize_raw_data(raw))
