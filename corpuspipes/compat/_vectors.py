"""The pretrained word vectors of torchtext.vocab."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from corpuspipes._arguments import at_least
from corpuspipes._storage.archives import holds_members, suffix
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.files import Step
from corpuspipes._storage.sources import name_in
from corpuspipes.compat._utils import PathLike
from corpuspipes.compat._vector_files import FromText, FromTorchtext, open_stored
from corpuspipes.datapipes import Downloader
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._files import Converter
from corpuspipes.datapipes._forms import only_ours
from corpuspipes.datapipes._listing import files

__all__ = ["CharNGram", "FastText", "GloVe", "Vectors", "pretrained_aliases"]


class Vectors:
    """Word vectors from a text file, which is parsed once and after that mapped from the cache.

    `vectors` has a row of `dim` numbers for each token. `itos` lists the tokens, and `stoi` gives each one's row.

    Args:
        name: The file's path, or its name in `cache` or in the archive at `url`. It may be compressed.
        cache: The folder for downloads and parsed vectors, by default `.vector_cache`.
        url: Where to download the file, or an archive of it, if it is not there.
        unk_init: Makes an unknown token's vector from a tensor of zeros. By default it stays so.
        max_vectors: How many vectors to read, from the file's start.

    Example:
        >>> birds = Vectors("birds.vec")
        >>> birds["kite"].tolist(), birds["dodo"].tolist()
        ([0.5, -1.0], [0.0, 0.0])
    """

    def __init__(
        self,
        name: PathLike,
        cache: PathLike | None = None,
        url: str | None = None,
        unk_init: Callable[[torch.Tensor], torch.Tensor] | None = None,
        max_vectors: int | None = None,
    ) -> None:
        self.unk_init = unk_init or torch.Tensor.zero_
        self.cache(name, ".vector_cache" if cache is None else cache, url, max_vectors)

    def cache(self, name: PathLike, cache: PathLike, url: str | None = None, max_vectors: int | None = None) -> None:
        """Load vectors in place of those held.

        Args:
            name: The file's path, or its name in `cache` or in the archive at `url`.
            cache: The folder for downloads and parsed vectors.
            url: Where to download the file, if it is not there.
            max_vectors: How many vectors to read, from the file's start.

        Example:
            >>> birds = Vectors("birds.vec")
            >>> birds.cache("birds.vec", ".vector_cache", max_vectors=1)
            >>> len(birds)
            1
        """
        limit = at_least(1, "max_vectors", max_vectors) if max_vectors else None
        source, step = _source(os.fspath(name), Path(cache).expanduser(), url, limit)
        (stored,) = Converter(source, f"{Path(name).name}.safetensors", step)
        self._tokens, self.vectors = open_stored(Path(stored))
        self.dim = self.vectors.shape[1]
        for table in ("itos", "stoi"):
            vars(self).pop(table, None)

    # With millions of tokens these take longer than the rest of a load, so each waits for its first use.
    @cached_property
    def itos(self) -> list[str]:
        """The tokens, in the order of their rows.

        Example:
            >>> Vectors("birds.vec").itos
            ['kite', 'owl']
        """
        return self._tokens.decode().split("\n")[:-1]

    @cached_property
    def stoi(self) -> dict[str, int]:
        """Each token's row in `vectors`.

        Example:
            >>> Vectors("birds.vec").stoi
            {'kite': 0, 'owl': 1}
        """
        return dict(zip(self.itos, range(len(self.itos)), strict=True))

    def __len__(self) -> int:
        return len(self.vectors)

    def __contains__(self, token: str) -> bool:
        return token in self.stoi

    def __getitem__(self, token: str) -> torch.Tensor:
        if not isinstance(token, str):  # Or a loop over the vectors would give zeros for ever.
            raise TypeError(f"A token must be a string, not {token!r}. Rows by number are in .vectors.")
        row = self.stoi.get(token)
        return self.unk_init(torch.zeros(self.dim)) if row is None else self.vectors[row]

    def get_vecs_by_tokens(self, tokens: str | Iterable[str], lower_case_backup: bool = False) -> torch.Tensor:
        """The vector of a token, or a row for each of several.

        Args:
            tokens: A token, or a list of them.
            lower_case_backup: Look an unknown token up again in lower case.

        Example:
            >>> Vectors("birds.vec").get_vecs_by_tokens(["Kite"], lower_case_backup=True).tolist()
            [[0.5, -1.0]]
        """
        if isinstance(tokens, str):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        rows = [self[token.lower() if lower_case_backup and token not in self else token] for token in tokens]
        return torch.stack(rows) if rows else torch.zeros(0, self.dim)


@only_ours()
def _source(name: str, cache: Path, url: str | None, limit: int | None) -> tuple[FileStage, Step]:
    """The file to read, looked for where torchtext looks, and the step that reads it."""
    step, cached, download = FromText(name, limit), cache / name, url and name_in(url)
    torchtexts = cache / (Path(name).name + (f"_{limit}.pt" if limit else ".pt"))
    if os.path.isfile(name):
        source, packed = files([name], index_dir=cache), name
    elif cached.is_file() and download != name:  # A download stays one, or it would be parsed again as a user's file.
        source, packed = files([cached], index_dir=cache), name
    elif torchtexts.is_file() and not cached.is_file():
        return files([torchtexts], index_dir=cache), FromTorchtext()
    elif url:
        source, packed = Downloader([url]).cache(cache), name_in(url)
    else:  # The exception type is torchtext's.
        raise RuntimeError(f"no vectors found at {os.path.abspath(name)} or {cached}. Give their path, or url=.")
    if holds_members(packed):
        if packed == name:
            raise ValueError(f"{name} is an archive. Give its path as url=, and its member's name as name=.")
        source, packed = source.unpack(name), name
    return source.unpack() if suffix(packed) in COMPRESSIONS else source, step


class GloVe(Vectors):
    """The GloVe vectors of Pennington, Socher and Manning.

    Args:
        name: "6B", "42B", "840B" or "twitter.27B".
        dim: The numbers in a vector: 50, 100, 200 or 300 for 6B, 25, 50, 100 or 200 for Twitter, and otherwise 300.
        **kwargs: `cache`, `unk_init` and `max_vectors`, as for `Vectors`.

    Example:
        >>> GloVe("6B", dim=50)["the"].shape
        torch.Size([50])
    """

    url: ClassVar[dict[str, str]] = {
        name: f"https://nlp.stanford.edu/data/glove.{name}{part}.zip"
        for name, part in {"6B": "", "42B": ".300d", "840B": ".300d", "twitter.27B": ""}.items()
    }
    _DIMS: ClassVar = {"6B": (50, 100, 200, 300), "42B": (300,), "840B": (300,), "twitter.27B": (25, 50, 100, 200)}

    def __init__(self, name: str = "840B", dim: int | str = 300, **kwargs: Any) -> None:
        if name not in self.url:  # The exception types are torchtext's.
            raise KeyError(f"There is no GloVe {name!r}. Choose from {list(self.url)}.")
        file = f"glove.{name}.{dim}d.txt"
        at_hand = os.path.isfile(file) or Path(kwargs.get("cache") or ".vector_cache", file).is_file()
        if name in self._DIMS and int(dim) not in self._DIMS[name] and not at_hand:  # Before gigabytes are fetched.
            raise RuntimeError(f"GloVe {name} has no dim={dim}. Choose from {self._DIMS[name]}.")
        super().__init__(file, url=self.url[name], **kwargs)


class FastText(Vectors):
    """The fastText vectors that Bojanowski, Grave, Joulin and Mikolov trained on Wikipedia.

    Args:
        language: A Wikipedia's code, such as "en", "de" or "simple".
        **kwargs: `cache`, `unk_init` and `max_vectors`, as for `Vectors`.

    Example:
        >>> "the" in FastText("simple")
        True
    """

    url_base = "https://dl.fbaipublicfiles.com/fasttext/vectors-wiki/wiki.{}.vec"

    def __init__(self, language: str = "en", **kwargs: Any) -> None:
        url = self.url_base.format(language)
        super().__init__(name_in(url), url=url, **kwargs)


class CharNGram(Vectors):
    """The vectors of Hashimoto and others for runs of 2 to 4 letters. A token gets the mean of its runs, as one row.

    Args:
        **kwargs: `cache`, `unk_init` and `max_vectors`, as for `Vectors`.

    Example:
        >>> CharNGram()["the"].shape
        torch.Size([1, 100])
    """

    name = "charNgram.txt"
    url = "http://www.logos.t.u-tokyo.ac.jp/~hassy/publications/arxiv2016jmt/jmt_pre-trained_embeddings.tar.gz"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(self.name, url=self.url, **kwargs)

    def __getitem__(self, token: str) -> torch.Tensor:
        letters = [] if token == "<unk>" else ["#BEGIN#", *token, "#END#"]
        runs = (f"{n}gram-{''.join(letters[i : i + n])}" for n in (2, 3, 4) for i in range(len(letters) - n + 1))
        rows = [self.stoi[run] for run in runs if run in self]
        return self.vectors[rows].mean(0, keepdim=True) if rows else self.unk_init(torch.zeros(1, self.dim))


pretrained_aliases: dict[str, Callable[..., Vectors]] = {
    "charngram.100d": CharNGram,
    **{f"fasttext.{language}.300d": partial(FastText, language=language) for language in ("en", "simple")},
    **{f"glove.{name}.{n}d": partial(GloVe, name=name, dim=n) for name, dims in GloVe._DIMS.items() for n in dims},
}
