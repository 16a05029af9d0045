"""Where a loader stands, and how that is stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corpuspipes._errors import CorpusError, StateError
from corpuspipes._index.lanes import Layout
from corpuspipes._loaders.plans import Plans
from corpuspipes._migrations import upgraded_state

VERSION = 2
_MOST_LANES, _LARGEST = 1 << 20, 1 << 56

# All that varies is in one string, because torch.distributed.checkpoint drops the keys that a fresh state lacks.
_DATA = re.compile(
    r"(?P<hash>\w+)(?P<older> older)?(?P<runs> runs)?(?P<skipped> skipped)?"
    r"(?P<dealt>(?: dealt=\d{1,20}(?:,\d{1,20}){5})*)(?: plans=(?P<plans>\S+))?"
)


@dataclass(frozen=True)
class History:
    """Each layout of readers that the run has had, with the epoch in which it began."""

    entries: tuple[tuple[int, Layout], ...] = ()

    def before(self, epoch: int, position: int) -> "History":
        entries = self.entries
        while entries and (entries[-1][0], entries[-1][1].start) >= (epoch, position):
            entries = entries[:-1]
        return self if entries is self.entries else History(entries)

    def going_on(self, epoch: int, layout: Layout) -> "History":
        """If nothing is known, it has been this layout all along."""
        known = self if self.entries else History(((epoch, layout._replace(start=0)),))
        last = known.layouts(epoch)[-1]
        same = last[1:] == layout[1:] and (layout.start - last.start) % (layout.batch * layout.ranks) == 0
        return known if same else History((*known.entries, (epoch, layout)))

    def layouts(self, epoch: int) -> tuple[Layout, ...]:
        """Those of one epoch, from its position 0."""
        earlier = [
            self.entries[0][1],
            *(layout for began, layout in self.entries if (began, layout.start) <= (epoch, 0)),
        ]
        later = (layout for began, layout in self.entries if began == epoch and layout.start)
        return earlier[-1]._replace(start=0), *later


@dataclass
class Cursor:
    """The place of the next batch: an epoch, and a position in that epoch's global order."""

    epoch: int = 0
    position: int = 0
    resumed: bool = False  # A state was loaded at some time.
    named: bool = False  # An epoch was named at some time.
    just_loaded: bool = False  # And nothing has moved the cursor since.
    idle: bool = False  # The next loop is for an epoch that the loaded state has finished.
    runs: bool | None = None  # Whether the loaded state's ranks took runs of positions, and not every n-th.
    history: History = History()
    taken: int = 0  # The batches of a loop that has not come to its end.
    began: int = 0  # That loop's first position.
    has_peeked: bool = False
    skipped: bool = False  # At some time, so a trainer's count of steps no longer tells the place.
    ahead: int = 0  # The steps that this rank has moved on early, since it has no batch in them.

    def move(self, epoch: int, position: int = 0) -> None:
        self.taken = self.ahead = 0
        self.epoch, self.position, self.just_loaded, self.idle = epoch, position, False, False
        self.history = self.history.before(epoch, position)

    def start_loop(self, unfinished: str | None) -> None:
        """Settle what the last loop left: a first look at one batch is rewound, and any other needs the user's word."""
        if self._is_peeking():
            self.has_peeked = True
            self.move(self.epoch, self.began)
        elif self.taken and unfinished is None:
            raise CorpusError(
                f"The last loop over this loader ended after {self.taken:,} batches, inside epoch {self.epoch}. "
                'Give ResumableLoader unfinished="continue" to go on from there, or "restart" to begin that epoch '
                "again. Or call set_epoch or load_state_dict before the next loop."
            )
        elif self.taken and unfinished == "restart":
            self.move(self.epoch)
        self.taken, self.began = 0, self.position

    def _is_peeking(self) -> bool:
        return self.taken == 1 and not self.has_peeked

    def turn_to(self, epoch: int, *, rewind: bool) -> None:
        """Go to the start of `epoch`. Within it, stay, unless told to `rewind`. Never undo what a state just said."""
        self.named, self.taken = True, int(self._is_peeking())
        self.idle = self.just_loaded and (self.epoch, self.position) == (epoch + 1, 0)
        if not self.idle and (epoch != self.epoch or (rewind and not self.just_loaded)):
            self.move(epoch)


def stored(
    cursor: Cursor, settings: Mapping[str, Any], runs: bool, older: bool, plans: Plans, text: str
) -> dict[str, Any]:
    """The state. `settings` are the values that decide the order, which is `older` if an earlier release began it."""
    # Between epochs, a run that never changed has a state that says nothing of its readers.
    has_past = cursor.position or len(cursor.history.entries) > 1 or len(plans.plans) > 1
    entries = cursor.history.entries if has_past else ()
    dealt = (",".join(str(int(value)) for value in (epoch, *layout)) for epoch, layout in entries)
    words = f"{settings['data']}{' older' * older}{' runs' * runs}{' skipped' * cursor.skipped}"
    data = " dealt=".join([words, *dealt]) + f" plans={text}"
    return {"version": VERSION, **settings, "data": data, "epoch": cursor.epoch, "position": cursor.position}


def restored(saved: Mapping[str, Any]) -> tuple[Cursor, dict[str, Any], bool, Plans | None]:
    """What `stored` was given, apart from `runs`, which the cursor has."""
    state = upgraded_state(saved)
    if state.get("version") != VERSION:
        raise StateError(
            f"The state has version={state.get('version')!r}, and this release reads up to version={VERSION}. "
            "Pass what state_dict() gave, and resume with a release no older than the state."
        )
    epoch, position, records, data = (state.get(key) for key in ("epoch", "position", "records", "data"))
    if not (isinstance(epoch, int) and isinstance(position, int) and isinstance(records, int)):
        raise damaged(state)
    if not (epoch >= 0 <= position and (words := _DATA.fullmatch(str(data)))):
        raise damaged(state)
    rows = [list(map(int, entry.split(","))) for entry in words["dealt"].split(" dealt=")[1:]]
    starts = [*((row[0], row[1]) for row in rows), (epoch, position)]
    if starts != sorted(set(starts)) or (rows and rows[0][1]) or not all(min(row[2:5]) for row in rows):
        raise damaged(state)
    lanes = [ranks * workers for _, _, ranks, workers, _, _ in rows]
    if max(lanes, default=0) > _MOST_LANES or max([epoch, position, *(n for row in rows for n in row)]) > _LARGEST:
        raise damaged(state, f"It may name {_MOST_LANES:,} workers over all ranks, and no number above {_LARGEST:,}. ")
    if sum(count for count, row in zip(lanes, rows, strict=True) if row[0] == epoch) > 16 * _MOST_LANES:
        raise damaged(state, "Its ranks and workers have changed too often in one epoch. ")
    history = History(tuple((began, Layout._make([*numbers, bool(runs)])) for began, *numbers, runs in rows))
    cursor = Cursor(epoch, position, resumed=True, just_loaded=True, runs=bool(words["runs"]), history=history)
    cursor.skipped = bool(words["skipped"])
    if (plans := Plans.parsed(words["plans"]) if words["plans"] else None) is None and words["plans"]:
        raise damaged(state)
    return cursor, {**state, "data": words["hash"]}, bool(words["older"]), plans


def damaged(state: Mapping[str, Any], why: str = "") -> StateError:
    return StateError(f"The state is damaged: {dict(state)!r:.300}. {why}Load an earlier one.")
