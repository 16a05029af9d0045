"""The package's exceptions. Each takes one message, so a DataLoader can raise a worker's error again."""


class CorpusError(RuntimeError):
    """Base of every error that corpuspipes raises about data, caches and states.

    Example:
        >>> import corpuspipes as cp
        >>> try:
        ...     list(cp.files("abcd.txt").read_jsonl())
        ... except cp.CorpusError as error:
        ...     print(type(error).__name__)
        ParseError
    """


class DownloadError(CorpusError):
    """No source gave the file.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.datapipes.Downloader(["https://example.org/missing.txt"]))
        Traceback (most recent call last):
        corpuspipes._errors.DownloadError: ...missing.txt...
    """


class CorruptDownload(DownloadError):
    """A file arrived or was put in place, and its bytes are not the published ones.

    Example:
        >>> import corpuspipes as cp
        >>> source = cp.datapipes.Source("abcd.txt", {}, hashes=["0" * 32])
        >>> list(cp.datapipes.Downloader([source]).cache("."))
        Traceback (most recent call last):
        corpuspipes._errors.CorruptDownload: ...abcd.txt...
    """


class ArchiveError(CorpusError):
    """An archive is damaged, lacks the member or expands past the limit.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.files("bundle.tar.gz").unpack("missing.txt"))
        Traceback (most recent call last):
        corpuspipes._errors.ArchiveError: ...missing.txt...
    """


class CacheError(CorpusError, OSError):
    """The cache cannot be written.

    Example:
        >>> import corpuspipes as cp
        >>> try:
        ...     lines = cp.files("abcd.txt").read_lines().build_index()
        ... except cp.CacheError:  # The disk is full, say.
        ...     lines = cp.files("abcd.txt", index_dir="roomy").read_lines().build_index()
        >>> len(lines)
        4
    """


class ParseError(CorpusError, ValueError):
    """A file is broken or ambiguous.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.files("abcd.txt").read_jsonl())
        Traceback (most recent call last):
        corpuspipes._errors.ParseError: ...abcd.txt, line 1: ...
    """


class FileChanged(CorpusError):
    """A file changed after a pipe had opened it.

    Example:
        >>> import corpuspipes as cp
        >>> import pathlib
        >>> _ = pathlib.Path("log.txt").write_text("one\\n")
        >>> lines = cp.files("log.txt").read_lines().to_map_dataset()
        >>> lines[0]
        'one'
        >>> _ = pathlib.Path("log.txt").write_text("another\\n")
        >>> lines[0]
        Traceback (most recent call last):
        corpuspipes._errors.FileChanged: ...
    """


def changed(what: object) -> FileChanged:
    return FileChanged(f"{what} changed after it was opened. Make the pipe anew to read it as it is now.")


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer a terminal or begin a new line."""
    return text if text.isprintable() else "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


class StateError(CorpusError, ValueError):
    """A loader state does not belong to this loader.

    Example:
        >>> import corpuspipes as cp
        >>> letters = cp.files("abcd.txt").read_lines()
        >>> state = cp.ResumableLoader(letters).state_dict()
        >>> cp.ResumableLoader(letters.take(2)).load_state_dict(state)
        Traceback (most recent call last):
        corpuspipes._errors.StateError: ...
    """
