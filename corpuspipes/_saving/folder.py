"""The life of a saved folder: compare it with the chain, begin it, run the jobs that are left, and publish it.

Several processes may do all of this at once. Locks spare them double work, and nothing else depends on them.
"""

import re
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, partial

import msgspec

from corpuspipes import _jobs
from corpuspipes._arguments import checked_workers
from corpuspipes._bytes.background import side_by_side
from corpuspipes._errors import CacheError, CorpusError
from corpuspipes._hashing import digest
from corpuspipes._leaves.saved.leaf import missing_part
from corpuspipes._leaves.saved.manifest import FORMAT, MANIFEST, OWN, RECIPE, Manifest, Recipe, Sample, Stage
from corpuspipes._leaves.saved.sites import Bucket, Site
from corpuspipes._ops.base import Node
from corpuspipes._ops.places import paths_in
from corpuspipes._saving.chain import Chain, Places, Spelling
from corpuspipes._saving.code import hashes_of
from corpuspipes._saving.guard import require_version, to_sample
from corpuspipes._saving.job import Done, Job, done, is_published, still_gives
from corpuspipes._saving.stages import stages_of, summed

_LOCK, _NEXT = f"{OWN}/folder", f"{OWN}/next-{RECIPE}"
_PART = re.compile(r"part-\d{5,}-[0-9a-f]{8}\.arrow")


def save(
    tree: Node,
    seed: int,
    site: Site,
    version: str | int | None,
    workers: int | None,
    executor: Executor | None,
    check: bool,
    overwrite: bool,
    append: bool,
) -> None:
    if overwrite and append:
        raise ValueError("Give overwrite=True or append=True, and not both")
    workers = checked_workers(workers, executor)
    if site.local.is_file():
        raise NotADirectoryError(f"save needs a folder, and {site} is a file")
    if isinstance(site, Bucket) and not site.is_writable:
        raise ValueError(f"save cannot write to {site}. Save to a disk and upload that folder, or save to a bucket.")
    spelling = cache(partial(Spelling, tree, seed, version))
    pieces, speller = spelling(Recipe.VERSION).pieces, spelling(Recipe.VERSION).speller
    if (site.local / MANIFEST).resolve() in {each.resolve() for each in paths_in(pieces.tree) if each.name == MANIFEST}:
        raise CorpusError(f"This chain reads {site}, and so cannot be saved over it. Choose another folder.")
    require_version("save", speller, version)
    folder = _Folder(site, spelling, hashes_of(speller.functions), check)
    if not (append and folder.begin_appending(executor)):
        folder.begin(overwrite, executor)
    folder.complete(workers, executor)
    folder.forget_memos(hashes_of(speller.functions))


class _Folder:
    def __init__(self, site: Site, spelling: Callable[[int], Spelling], code: dict[str, str], check: bool) -> None:
        self.site, self.spelling, self.code, self.check = site, spelling, code, check
        self._place = RECIPE  # Of our recipe: `_NEXT`, while the folder still holds what we replace.
        self._replaced: Manifest | None = None
        self._kept: list[Done | None] = []  # What an append keeps: the first jobs, as the manifest has them.

    def begin(self, overwrite: bool, executor: Executor | None) -> None:
        if self._is_begun(overwrite):  # With no lock, so that a finished folder may be read-only.
            return
        pieces, steps = self.spelling(Recipe.VERSION).chain()
        recipe = Recipe(FORMAT, Recipe.VERSION, steps, pieces.cuts(executor), self.code)
        with self.site.locked(_LOCK):
            if self._is_begun(overwrite):
                return
            if overwrite:
                for name in [name for name in self.site.listed(_work(recipe)) if name.endswith(".json")]:
                    self.site.delete(f"{_work(recipe)}/{name}")
            self.site.write(self._place, _json(recipe), paths_in(pieces.tree))

    def begin_appending(self, executor: Executor | None) -> bool:
        """As an overwrite whose first jobs are done already. False unless the folder is whole and lacks some files."""
        if self._to_append() is None:  # With no lock, so that a finished folder may be read-only.
            return False
        with self.site.locked(_LOCK):
            if (found := self._to_append()) is None:
                return False
            recipe, manifest, new = found
            pieces, steps = self.spelling(recipe.version).chain(appends := (*recipe.appended, new))
            if not pieces.treats_files_alone():
                raise CorpusError(
                    f"Nothing can be appended to {self.site}, because a stage of this chain counts, pairs, groups or "
                    "shuffles records across files. Apply that after save(), or pass overwrite=True."
                )
            old = self._chain(recipe, new)
            self._fits(self._mismatch(recipe, dict(enumerate(manifest.samples)), manifest, old), overwrite=False)
            cuts = recipe.cuts + pieces.cuts(executor, recipe.cuts[-1].last + 1 if recipe.cuts else 0)
            longer = msgspec.structs.replace(recipe, steps=steps, cuts=cuts, appended=appends)
            parts = {part.job: part for part in manifest.parts}
            self._place, self._replaced = _NEXT, manifest
            flows = {number: (stage.took, stage.gave) for number, stage in enumerate(manifest.stages)} or None
            self._kept = [Done(parts.get(n), sample, {} if n else flows) for n, sample in enumerate(manifest.samples)]
            notes = {n: note.sample for n, note in enumerate(self._notes(longer)) if note and n >= len(self._kept)}
            self._fits(self._mismatch(longer, notes, None), overwrite=False)
            self.site.write(_NEXT, _json(longer), paths_in(pieces.tree))
        return True

    def _to_append(self) -> tuple[Recipe, Manifest, Places] | None:
        manifest, recipe = self._published()
        return (recipe, manifest, new) if manifest and recipe and (new := self._new_files(recipe)) else None

    def _new_files(self, recipe: Recipe) -> Places:
        return self.spelling(recipe.version).new_files(recipe.steps)

    def _chain(self, recipe: Recipe, leaving_out: Places = ()) -> Chain:
        return self.spelling(recipe.version).chain(recipe.appended, leaving_out)

    def _published(self) -> tuple[Manifest | None, Recipe | None]:
        manifest, waiting = self.site.stored(MANIFEST, Manifest), self.site.stored(_NEXT, Recipe)
        if waiting and manifest and manifest.recipe == _key(waiting):
            recipe = self.site.stored(RECIPE, Recipe)
            is_other = recipe is not None and _key(recipe) != manifest.recipe
            if is_other or manifest == _manifest(waiting, self._notes(waiting), manifest.vocabulary, manifest.stages):
                self.site.move(_NEXT, RECIPE)  # Its maker was killed at the last step.
        recipe = self.site.stored(RECIPE, Recipe)
        if manifest and recipe and manifest.recipe != _key(recipe):  # Both may have been replaced just now.
            manifest = self.site.stored(MANIFEST, Manifest)
        return manifest, recipe

    def complete(self, workers: int, executor: Executor | None) -> None:
        earlier = None
        while not self._is_finished():
            recipe = self._recipe()
            notes = self._notes(recipe)
            left = [number for number, note in enumerate(notes) if note is None]
            if not left:
                self._publish(recipe, notes)
            elif left != earlier:
                try:
                    self._run(recipe, left, workers, executor)
                except OSError:
                    if not self._is_finished():  # Otherwise another process has cleared up.
                        raise
            elif not self._is_finished():
                raise CorpusError(
                    f"{len(left)} jobs ended, and their parts are not in {self.site}. An executor's workers must "
                    "see that folder, and the source's files, under the same paths."
                )
            earlier = left
        self._clear_up()

    def forget_memos(self, code_now: dict[str, str]) -> None:
        """What running the chain has changed is a memo, and says nothing of the records."""
        if memos := {name for name, before in self.code.items() if code_now.get(name, before) != before}:
            with suppress(CacheError), self.site.locked(_LOCK):
                if (recipe := self.site.stored(RECIPE, Recipe)) and memos & recipe.code.keys():
                    kept = {name: text for name, text in recipe.code.items() if name not in memos}
                    self.site.write(RECIPE, _json(msgspec.structs.replace(recipe, code=kept)), self.site.like(RECIPE))

    def _is_begun(self, overwrite: bool) -> bool:
        """Whether the folder holds this chain's work. Other work is an error, unless it may be overwritten."""
        manifest, recipe = self._published()
        self._place, self._replaced = RECIPE, None
        if manifest:
            problem = self._mismatch(recipe, dict(enumerate(manifest.samples)), manifest)
            if problem and overwrite:
                self._place, self._replaced = _NEXT, manifest
                return self._has_unfinished(self.site.stored(_NEXT, Recipe), overwrite)
            return self._fits(problem, overwrite)
        return self._has_unfinished(recipe, overwrite)

    def _has_unfinished(self, recipe: Recipe | None, overwrite: bool) -> bool:
        if recipe and (samples := {n: note.sample for n, note in enumerate(self._notes(recipe)) if note}):
            return self._fits(self._mismatch(recipe, samples, None), overwrite)
        return recipe is not None and self._mismatch(recipe, {}, None) is None and not self._edits(recipe)

    def _edits(self, recipe: Recipe) -> list[str]:
        return [name for name, text in recipe.code.items() if self.code.get(name, text) != text]

    def _fits(self, problem: str | None, overwrite: bool) -> bool:
        if problem and not overwrite:
            raise CorpusError(
                f"{self.site} {problem}\nIt was left as it is. Pass overwrite=True to save it anew, choose another "
                "folder, or open it as it is with load()."
            )
        return not problem

    def _mismatch(
        self, recipe: Recipe | None, samples: dict[int, Sample], manifest: Manifest | None, chain: Chain | None = None
    ) -> str | None:
        if recipe is None or (manifest and manifest.recipe != _key(recipe)):
            return f"lacks the {RECIPE} that it was saved with, so it cannot be compared with this chain."
        pieces, steps = chain or self._chain(recipe)
        if recipe.steps != steps:
            new = self._new_files(recipe) if manifest and not chain else ()
            if new and self._chain(recipe, new).steps == recipe.steps:
                return f"lacks {len(new):,} of this chain's files. append=True adds them.{_difference(recipe, steps)}"
            return f"was saved from other sources or options, or with another version=.{_difference(recipe, steps)}"
        if manifest is None and not pieces.are_covered_by(recipe.cuts):
            return f"has a damaged {RECIPE}, whose jobs do not cover the source."
        if manifest and len(manifest.samples) != len(recipe.cuts):
            return f"has a damaged {MANIFEST}, which lists other jobs than its {RECIPE}."
        if manifest and (problem := missing_part(manifest, self.site.listed())):
            return f"is not whole: {problem}."
        if self.check and (edits := self._edits(recipe)):
            return (
                f"was saved with other code: {', '.join(edits[:3])} differs. If the records change with that, "
                "change version=. If they do not, pass check=False."
            )
        for number in to_sample(list(samples)) if self.check else ():
            if not still_gives(pieces.piece(recipe.cuts[number]), samples[number]):
                return (
                    "holds other records than this chain gives now. If you have edited a function, change version=. "
                    "If a function draws random numbers or remembers earlier records, pass check=False."
                )
        return None

    def _is_finished(self) -> bool:
        now = self.site.stored(MANIFEST, Manifest) if self._replaced else None
        if now and now != self._replaced and now.recipe == _key(self._recipe()):
            self.site.move(_NEXT, RECIPE)  # Where locks exclude nobody, one process may begin as another ends.
        if not is_published(self.site, self._place):
            return False
        manifest = self.site.stored(MANIFEST, Manifest)
        if manifest and manifest.recipe != _key(self._recipe()):
            raise self._taken_over()
        return manifest is not None

    def _recipe(self) -> Recipe:
        recipe = self.site.stored(self._place, Recipe) or self.site.stored(RECIPE, Recipe)
        if recipe is None or recipe.steps != self.spelling(recipe.version).steps:
            raise self._taken_over()
        return recipe

    def _taken_over(self) -> CorpusError:
        return CorpusError(f"Another process is saving another chain to {self.site}. Give each chain its own folder.")

    def _notes(self, recipe: Recipe) -> list[Done | None]:
        work, numbers = _work(recipe), range(len(self._kept), len(recipe.cuts))
        names = self.site.listed(work)
        written = [number for number in numbers if f"{number}.json" in names]
        notes = dict(zip(written, side_by_side(partial(done, self.site, work), written), strict=True))
        return self._kept + list(map(notes.get, numbers))

    def _run(self, recipe: Recipe, numbers: list[int], workers: int, executor: Executor | None) -> None:
        here, work = executor is None and (workers == 1 or len(numbers) == 1), _work(recipe)
        pieces = self._chain(recipe).pieces
        earlier = list[int]() if here and not self.check else None
        jobs = [Job(pieces.piece(recipe.cuts[n]), self.site, work, self._place, n, earlier) for n in numbers]
        for encoder in {job.piece.last.fn for job in jobs if job.piece.last and executor is None}:
            encoder.adapter.load()  # Once, and not in each worker.
        sizes = pieces.sizes(recipe.cuts)
        _jobs.run_heavy(jobs, "Saving", workers, executor, sizes and [sizes[number] for number in numbers])

    def _publish(self, recipe: Recipe, notes: list[Done | None]) -> None:
        tree = self.spelling(recipe.version).pieces.tree
        flows = [note.flows for note in notes if note and note.flows is not None]
        stages = stages_of(tree, summed(flows)) if len(flows) == len(notes) else ()  # Older jobs did not count.
        manifest = _manifest(recipe, notes, tree.vocabulary.marks() if tree.vocabulary else b"", stages)
        with self.site.locked(_LOCK):
            self._recipe()
            if self._place == RECIPE:
                # The first stands, so that all ranks read the same parts even if a function draws random numbers.
                self.site.write(MANIFEST, _json(manifest), self.site.like(RECIPE), first=True)
            elif not self._is_finished():  # `load` reads no recipe, so the old records give way to the new at once.
                self.site.write(MANIFEST, _json(manifest), self.site.like(_NEXT))
                self.site.move(_NEXT, RECIPE)

    def _clear_up(self) -> None:
        """Delete the notes, and the parts that the manifest does not list: those overwritten, or made twice."""
        if not (works := [name for name in self.site.listed(OWN) if name.startswith("work-")]):
            return
        with suppress(CacheError), self.site.locked(_LOCK):
            if not self.site.exists(_NEXT) and (manifest := self.site.stored(MANIFEST, Manifest)):
                unlisted = set(filter(_PART.fullmatch, self.site.listed())) - {part.file for part in manifest.parts}
                for name in [*unlisted, *(f"{OWN}/{work}" for work in works)]:
                    self.site.delete(name)


def _work(recipe: Recipe) -> str:
    return f"{OWN}/work-{_key(recipe)}"


def _manifest(recipe: Recipe, notes: list[Done | None], vocabulary: bytes, stages: tuple[Stage, ...]) -> Manifest:
    parts = tuple(note.part for note in notes if note and note.part)
    records = sum(batch.records for part in parts for batch in part.batches)
    samples = tuple(note.sample for note in notes if note)
    return Manifest(FORMAT, Manifest.VERSION, _key(recipe), records, parts, samples, vocabulary, stages)


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def _key(recipe: Recipe) -> str:
    return digest(msgspec.json.encode([recipe.steps, recipe.cuts]))


def _difference(recipe: Recipe, steps: tuple[str, ...]) -> str:
    """The first line that each lacks or, where only their order differs, that stands in another place."""
    moved = next((pair for pair in zip(recipe.steps, steps, strict=False) if pair[0] != pair[1]), ("", ""))
    then, now = set(recipe.steps), set(steps)
    before = next((line for line in recipe.steps if line not in now), "nothing else" if now - then else moved[0])
    after = next((line for line in steps if line not in then), "nothing else" if then - now else moved[1])
    return f"\n  Then: {before}\n  Now:  {after}"
