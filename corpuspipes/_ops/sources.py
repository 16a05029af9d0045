"""The ops that a tree starts with: files under a reader, a saved folder, and any iterable written to a spool."""

import os
import uuid
import weakref
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpuspipes._bytes.background import side_by_side
from corpuspipes._bytes.opening import fixed
from corpuspipes._errors import CacheError, FileChanged
from corpuspipes._hashing import digest
from corpuspipes._index.base import Index
from corpuspipes._index.views import Concat
from corpuspipes._leaves import spool
from corpuspipes._leaves.base import Reader
from corpuspipes._leaves.corpus import Corpus
from corpuspipes._leaves.shards import pinned
from corpuspipes._leaves.tokens.leaf import checksum_of
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.wording import call
from corpuspipes._storage.atomic import locked, writing
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import published
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.scratch import require_private, scratch
from corpuspipes._storage.stores import is_url, shown
from corpuspipes._tokenizers.vocabulary import Vocabulary

if TYPE_CHECKING:
    from corpuspipes._leaves.saved.leaf import BatchLeaf, Folder
    from corpuspipes._leaves.saved.manifest import Stage
    from corpuspipes._leaves.saved.sites import Site

_MARK = 12  # Hexadecimal digits.
_CHANGE_NO_RECORD = ("spacing", "max_record_bytes", "max_expansion")


class Source(Op):
    sees = Sees.WHOLE

    def index(self) -> Index[Any]:  # type: ignore[override]
        raise NotImplementedError

    def outline(self) -> object:
        return len(self.index())


class Read(Source):
    """The records of some files. The files are listed and opened once in each process."""

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        files: Iterable[File],
        reader: Reader[Any],
        stage: Iterable[Any] | None = None,
        holds_tokens: bool = False,
    ) -> None:
        """`stage` is the datapipe that gives the files, for repr and for tools that walk a pipe's graph."""
        self.name, self.options, self.files, self.reader = name, options, files, reader
        self.stage, self.holds_tokens, self.seals = stage, holds_tokens, holds_tokens
        self.parser: type | None = None  # The public class of the pipe that this op began, for those tools too.
        self._listed: list[File] | None = None
        self._corpus: Corpus[Any] | None = None
        # A worker that does not fork lists and opens the files for itself, and must find what its parent did.
        self._pin: str | None = None
        self._seen: str | None = None
        self._is_fixed = False

    def index(self) -> Index[Any]:  # type: ignore[override]
        corpus = self.corpus()
        return corpus.parts[0] if len(corpus.parts) == 1 else corpus

    def corpus(self) -> Corpus[Any]:
        if self._corpus is None:
            files = self._listed or (pinned(list(self.files)) if self._pin else list(self.files))
            corpus = Corpus(self.reader, files)
            has_other_versions = self._pin and self._pin != _versions(files)
            if has_other_versions or (self._seen and self._seen != digest(corpus.identity())):
                names = ", ".join(file.name for file in files[:3]) + ", ..." * (len(files) > 3)
                raise FileChanged(f"The files ({names}) changed after the pipe was opened. Make the pipe anew.")
            self._listed, self._corpus = files, corpus
        return self._corpus

    def listed(self) -> Sequence[File]:
        """Its files, as it has listed and pinned them if it has."""
        if self._is_fixed and self._listed is None:
            self.corpus()
        return self._listed or list(self.files)

    def fixed_for_good(self) -> Sequence[File]:
        """For a stage that stores positions. A later loader or process must find these very files."""
        if not self._is_fixed:
            self._seen, self._listed = self._identity(), pinned(list(self.listed()), fixed)
            self._corpus, self._pin, self._is_fixed = None, _versions(self._listed), True
        return self.listed()

    def is_indexed(self) -> bool:
        return self._corpus is not None and self._corpus.is_indexed()

    def is_slow_to_seek(self) -> bool:
        return any(leaf.is_slow_to_seek for leaf in self.corpus().parts)

    def build_index(self, workers: int | None, executor: Executor | None) -> None:
        self.corpus().shelf.build(workers, executor)

    def pin(self, node: Node) -> None:
        if not self._is_fixed and not self.is_indexed():  # Indexing fixes them too.
            files = list(self.files) if self._corpus is None or self._listed is None else self._listed
            self._listed, self._corpus = pinned(files), None
            self._pin = _versions(self._listed)

    def seal(self) -> Sequence[int]:
        if not self.seals:
            return ()
        noted = [summary and summary[2] for summary in (leaf.summary() for leaf in self.corpus().parts)]
        unknown = [file for file, crc in zip(self.listed(), noted, strict=True) if crc is None]
        taken = iter(side_by_side(checksum_of, unknown))
        return [next(taken) if crc is None else crc for crc in noted]

    def name_of(self, file: File) -> str:
        """In a recipe."""
        return str(self.reader.name_of(file)) if hasattr(self.reader, "name_of") else file.name

    def commits(self) -> dict[str, str]:
        """Of the repositories that it reads, by their names."""
        remotes = (file.remote for file in map(published, self.listed()) if isinstance(file, RemoteFile))
        return dict(filter(None, (remote.commit() for remote in remotes)))

    def file_marks(self) -> list[str]:
        """A short hash of each file's records."""
        leaves, seals = self.corpus().parts, self.seal()
        return [digest((leaf.identity(), seals[number : number + 1]))[:_MARK] for number, leaf in enumerate(leaves)]

    def some(self, numbers: Sequence[int]) -> Index[Any]:
        """Its index, if it had only these of its files."""
        leaves = [self.corpus().parts[number] for number in numbers]
        return leaves[0] if len(leaves) == 1 else Concat(*leaves)

    def recipe(self) -> Mapping[str, Any]:
        return {name: value for name, value in self.options.items() if name not in _CHANGE_NO_RECORD}

    def describe(self, inputs: Sequence[str]) -> str:
        return ("" if self.stage is None else f"{self.stage!r}.") + call(self.name, **self.options)

    def _identity(self) -> str | None:
        return digest(self.corpus().identity()) if self.is_indexed() else self._seen

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_listed": None, "_corpus": None, "_seen": self._identity()}


class OneFile(Read):
    """One of the files of `read`, for a job."""

    def __init__(self, file: File, read: Read, streamed: bool = False) -> None:
        super().__init__(read.name, read.options, [file], read.reader)
        self.file, self.streamed = file, streamed


def _versions(files: Iterable[File]) -> str:
    return digest([(file.key(), file.version()) for file in files])


class Load(Source):
    """A saved folder as it was when this op was made. A copy reads the manifest again, and so pickles small."""

    name = "load"

    def __init__(self, site: "Site", written: str, vocabulary: Vocabulary | None = None) -> None:
        """`vocabulary` is for a folder that does not name its own."""
        self.site, self._written = site, shown(written) if is_url(written) else written
        self._opened: Folder | None = None
        self._first: tuple[int, str] | None = None
        self.holds_tokens, self.content = self._open().holds_tokens, digest(self.index().identity())
        self._first = self._open().jobs, self.content
        self._vocabulary = self if self.marks() else vocabulary

    def index(self) -> Index[Any]:  # type: ignore[override]
        return self._open().records

    def vocabulary(self, node: Node) -> Vocabulary | None:
        return self._vocabulary

    def file_marks(self) -> list[str]:
        return [digest([leaf.identity() for leaf in part])[:_MARK] for part in self.parts()]

    def some(self, numbers: Sequence[int]) -> Index[Any]:
        return Concat(*(leaf for number in numbers for leaf in self.parts()[number]))

    def parts(self) -> list[list["BatchLeaf"]]:
        return self._open().parts

    def stages(self) -> Sequence["Stage"]:
        """Those that it was saved from, if the folder tells."""
        return self._open().stages

    def marks(self) -> bytes:
        return self._open().vocabulary

    def _open(self) -> "Folder":
        from corpuspipes._leaves.saved.leaf import open_folder  # It needs Arrow, which is slow to import.

        self._opened = self._opened or open_folder(self.site, self._first)
        return self._opened

    def recipe(self) -> Mapping[str, Any]:
        return {"checksum": self.content}

    def describe(self, inputs: Sequence[str]) -> str:
        return call(self.name, self._written)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None}


class Some(Source):
    """Some of the files of a source, or of its saved parts."""

    def __init__(self, whole: Read | Load, numbers: Sequence[int]) -> None:
        self.whole, self.numbers, self.name, self.holds_tokens = whole, numbers, whole.name, whole.holds_tokens

    def index(self) -> Index[Any]:  # type: ignore[override]
        return self.whole.some(self.numbers)


class Spool(Source):
    """Whichever process needs the file first writes it, and this op's maker deletes it."""

    name, unseen_code = "IterToMapConverter", "a DatasetReader, or the map of a pipe that cannot seek"

    def __init__(self, records: Iterable[Any], text: str, tree: Node | None = None) -> None:
        """`tree` gives the records, if they are a stream of ours."""
        self._records: Iterable[Any] | None = records
        self.text, self.tree = text, tree
        self._failure: BaseException | None = None
        self._path = scratch.folder() / uuid.uuid4().hex
        self._deletion = weakref.finalize(self, _delete, self._path, os.getpid())

    def index(self) -> Index[Any]:  # type: ignore[override]
        self._write()
        return spool.Pickles(self._path, owner=self)

    def vocabulary(self, node: Node) -> Vocabulary | None:
        return self.tree.vocabulary if self.tree else None

    def build_index(self, workers: int | None, executor: Executor | None) -> None:
        self._write()

    def pin(self, node: Node) -> None:
        self._write()

    def recipe(self) -> Mapping[str, Any]:
        return {"checksum": self.index().identity()}

    def describe(self, inputs: Sequence[str]) -> str:
        return self.text

    def _write(self) -> None:
        if self._failure:  # Repeated, because list() hides a TypeError that comes from len().
            raise CacheError(
                f"The records were not written whole, because of {self._failure!r}. Mend that, and make the pipe anew."
            ) from self._failure
        scratch.claim()
        if self._records is not None and self._path.parent.exists():
            with locked(self._path):
                if self._records is not None and not self._path.exists():
                    self._write_once(self._records)
                self._records = None
        if not self._path.exists():
            raise CacheError(
                f"{self._path} is gone. Records that cannot seek are kept only while the process that made "
                "the pipe lives, and only if they were written whole. Make the pipe anew."
            )
        require_private(self._path.parent)

    def _write_once(self, records: Iterable[Any]) -> None:
        try:
            with writing(self._path) as output:
                spool.write(records, output, self._path.parent)
        except BaseException as error:
            if not isinstance(records, Sequence):  # It may draw on an iterator, so a second try would get the rest.
                self._records, self._failure = None, error
            raise

    def __getstate__(self) -> dict[str, object]:
        self._write()  # The source may be huge or unpicklable, so a copy gets the file in its place.
        if deletion := vars(self).pop("_deletion", None):
            deletion.detach()  # A copy may outlive this object. The folder still goes at exit.
        return vars(self) | {"tree": None}


def _delete(path: Path, maker: int) -> None:
    if os.getpid() == maker:
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink(missing_ok=True)
