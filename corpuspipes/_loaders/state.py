"""Where a loader stands, and how that is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corpuspipes._errors import StateError
from corpuspipes._index.lanes import Layout

VERSION = 1


@dataclass
class Cursor:
    """The place of the next batch: an epoch, and a position in that epoch's global order."""

    epoch: int = 0
    position: int = 0
    resumed: bool = False  # A state was loaded at some time.
    just_loaded: bool = False  # And nothing has moved the cursor since.
    idle: bool = False  # The next loop is for an epoch that the loaded state has finished.
    runs: bool | None = None  # Whether the loaded state's ranks took runs of positions, and not every n-th.
    lanes: tuple[Layout, ...] = ()  # For a shuffle by blocks, the layouts of readers that this epoch was dealt to.

    def move(self, epoch: int, position: int = 0) -> None:
        self.epoch, self.position, self.just_loaded, self.idle = epoch, position, False, False
        self.lanes = tuple(layout for layout in self.lanes if layout.start < position)

    def lanes_for(self, layout: Layout) -> tuple[Layout, ...]:
        """The epoch's layouts, if it goes on from here in this one."""
        *earlier, last = self.lanes or [layout._replace(start=0)]
        same = last[1:] == layout[1:] and (layout.start - last.start) % (layout.batch * layout.ranks) == 0
        return (*earlier, last) if same else (*earlier, last, layout)

    def turn_to(self, epoch: int, *, rewind: bool) -> None:
        """Go to the start of `epoch`. Within it, stay, unless told to `rewind`. Never undo what a state just said."""
        self.idle = self.just_loaded and (self.epoch, self.position) == (epoch + 1, 0)
        if not self.idle and (epoch != self.epoch or (rewind and not self.just_loaded)):
            self.move(epoch)


def stored(cursor: Cursor, settings: Mapping[str, Any], runs: bool) -> dict[str, Any]:
    """The state. `settings` are the values that decide the order."""
    state = {"version": VERSION, **settings, "epoch": cursor.epoch, "position": cursor.position}
    if cursor.lanes:
        state["lanes"] = list(map(list, cursor.lanes))
    return state | {"runs": True} if runs else state


def restored(state: Mapping[str, Any], settings: Mapping[str, Any]) -> Cursor:
    """The cursor of a state, which must have been stored with the same settings."""
    for key, ours in {"version": VERSION, **settings}.items():
        if key not in state or state[key] != ours:
            raise StateError(
                f"The state has {key}={state.get(key)!r}, and this loader has {key}={ours!r}. "
                "Resume with the same data, seed and shuffle, and with a release no older than the state."
            )
    epoch, position = state.get("epoch"), state.get("position")
    if not (isinstance(epoch, int) and isinstance(position, int) and epoch >= 0 <= position <= settings["records"]):
        raise StateError(f"The state is damaged: epoch={epoch!r}, position={position!r}. Load an earlier one.")
    return Cursor(epoch, position, resumed=True, just_loaded=True, runs=bool(state.get("runs")), lanes=_lanes(state))


def _lanes(state: Mapping[str, Any]) -> tuple[Layout, ...]:
    lanes = state.get("lanes", [])
    rows = isinstance(lanes, list) and all(isinstance(row, list) and len(row) == len(Layout._fields) for row in lanes)
    if rows and all(isinstance(value, int) for row in lanes for value in row):
        starts = [*(row[0] for row in lanes), state["position"]]
        if not lanes or (starts[0] == 0 and starts == sorted(set(starts)) and all(min(row[1:4]) > 0 for row in lanes)):
            return tuple(Layout(*row) for row in lanes)
    raise StateError(f"The state is damaged: lanes={lanes!r}. Load an earlier one.")
