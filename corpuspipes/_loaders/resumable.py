"""A loader whose position can be saved. It fixes one global order for each epoch, and deals that out to the ranks."""

import operator
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar

from torch.utils.data import default_collate, default_convert

from corpuspipes._arguments import at_least, one_of
from corpuspipes._errors import CorpusError, StateError
from corpuspipes._index.dealing import Dealer
from corpuspipes._index.iterators import steady
from corpuspipes._index.lanes import Layout
from corpuspipes._loaders import state
from corpuspipes._loaders.changes import changed_order
from corpuspipes._loaders.hosts import VARYING, Host, running
from corpuspipes._loaders.locating import origins_in_step
from corpuspipes._loaders.order import Order
from corpuspipes._loaders.ranks import OTHER_SEED, Ranks
from corpuspipes._loaders.sampler import EpochSampler
from corpuspipes._loaders.workers import Task, Workers, as_run
from corpuspipes._migrations import older_orders
from corpuspipes._patching import require_adapters
from corpuspipes.datapipes._mix import Usage
from corpuspipes.datapipes._pipe import IterToMapConverter, Records

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup, device_mesh

T = TypeVar("T")

_SET_ONCE = {"dataset", "batch_size", "shuffle", "seed", "drop_last", "collate_fn", "num_workers"}


class ResumableLoader(Generic[T]):
    """A DataLoader over a seekable pipe, with `state_dict` and `load_state_dict`.

    Each `for` loop reads to the end of an epoch. Accelerate, `transformers.Trainer` and Lightning take it as it is.

    Args:
        dataset: A seekable pipe, or the result of `to_map_dataset()` on any pipe.
        batch_size: Records in each rank's batch. None hands over single records.
        shuffle: True permutes each epoch anew. False also switches off the pipe's unseeded `shuffle()`.
        seed: Decides the order of every epoch. It must be the same on every rank.
        rank: By default torch.distributed's, or 0.
        world_size: By default torch.distributed's, or 1.
        process_group: In place of those two, the ranks that read different records: a group, or a `DeviceMesh`
            of one dimension. Processes that have the same rank in their groups get the same batches.
        even: How the ranks get the same number of batches. "share" spreads the last records over the last steps,
            and repeats some only when there are too few for that. "pad" repeats and "drop" drops the few that
            make the ranks' batches equal. None gives each record exactly once, and some ranks a batch less.
        drop_last: Drop the last global batch if it is short.
        collate_fn: As for DataLoader.
        unfinished: What a loop does after one that broke off: "continue" from there, or "restart" that epoch. By
            default it raises. One first look, as by `next(iter(loader))`, is rewound whatever this says.
        allow_changes: Load a state although weights, phases or sources have changed, or sources have grown.
        **options: DataLoader's other arguments, such as `num_workers`, except for samplers and `in_order=False`.

    Example:
        >>> import corpuspipes as cp
        >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2)
        >>> list(loader), loader.state_dict()["epoch"]
        ([['a', 'b'], ['c', 'd']], 1)
    """

    batch_sampler = None  # Lightning reads this of any loader that has a sampler.

    def __init__(
        self,
        dataset: Records[T] | IterToMapConverter[T],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: "ProcessGroup | device_mesh.DeviceMesh | None" = None,
        even: Literal["share", "pad", "drop"] | None = "share",
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        unfinished: Literal["continue", "restart"] | None = None,
        allow_changes: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(dataset, Records | IterToMapConverter):
            raise TypeError(f"{type(dataset).__name__} cannot seek. Pass IterToMapConverter(dataset) in its place.")
        if options.pop("sampler", None) is not None or options.pop("batch_sampler", None) is not None:
            raise ValueError("ResumableLoader decides the order itself. Use shuffle= and seed= in place of a sampler.")
        if not options.get("in_order", True):
            raise ValueError("in_order=False would leave gaps before the saved position. Leave it out.")
        one_of("even", even, ("share", "pad", "drop", None))
        self._ranks = Ranks(world_size, rank, process_group)
        if even == "share" and isinstance(dataset, Records):
            even = dataset._tree.even or even
        self._size = 1 if batch_size is None else at_least(1, "batch_size", batch_size)

        self.dataset, self.batch_size, self._even, self._drop_last = dataset, batch_size, even, drop_last
        self._unfinished = one_of("unfinished", unfinished, ("continue", "restart", None))
        self._allows_changes = allow_changes
        collate_fn = collate_fn or (default_convert if batch_size is None else default_collate)
        self._unchanged = order = Order(dataset._tree, shuffle, operator.index(seed))
        self._readers = Workers(order, batch_size is not None, collate_fn, options)
        self._older: dict[int, Workers] = {}  # For an epoch that an earlier release began, in the order that it had.
        self._cursor = state.Cursor()
        self._host = Host()
        self._pass: object = None
        self._agreed = self._has_skipped = False
        self._resumed_in: object = None  # The run of Trainer whose checkpoint has given the state.
        self._last_epoch: int | None = None  # Of the latest loop.
        self._promised: int | None = None  # The records for which `len` first answered.

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, from 0.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2)
            >>> loader.epoch, len(list(loader)), loader.epoch
            (0, 2, 1)
        """
        return self._cursor.epoch

    def __setattr__(self, name: str, value: object) -> None:
        if name in _SET_ONCE and "_cursor" in vars(self):
            raise AttributeError(f"A loader's {name} cannot change. Make another, and load this one's state into it.")
        super().__setattr__(name, value)

    @property
    def _workers(self) -> Workers:
        if (order := self._readers.order.at(self._cursor)) is not self._readers.order:
            self._readers = self._readers.over(order)
        return self._older.get(self._cursor.epoch, self._readers)

    @property
    def _order(self) -> Order:
        return self._workers.order

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop read this epoch: from its start or, if the loader stands inside it, from there.

        If a state that was just loaded has finished this very epoch, the loop is empty.

        Args:
            epoch: Its number, from 0. With the seed, it decides the order.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.datapipes.IterToMapConverter(range(5)), 2, shuffle=True)
            >>> loader.set_epoch(3)
            >>> len(list(loader)), loader.epoch
            (3, 4)
        """
        if (run := running.get()) and run.loader() is self and (stored := run.take_state()):
            self.load_state_dict(stored)
            self._resumed_in = run
        if self._runs_on():
            self._cursor.taken = 0
        else:  # Trainer counts an epoch's batches from its start, also when it trains a second time.
            self._cursor.turn_to(at_least(0, "epoch", epoch), rewind=run is not None)

    def _runs_on(self) -> bool:
        """Whether a trainer's count has lost track. Each of its epochs then takes the next batches, whatever ours."""
        run, is_off = running.get(), self._cursor.skipped or self._readers.order.has_changed
        if run and run.loader() is self:
            return is_off or self._resumed_in is run
        return is_off and (fit := self.sampler.fit and self.sampler.fit()) is not None and not fit.overfitting

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_resumed_in": None}

    @cached_property
    def sampler(self) -> EpochSampler:
        """For trainers. Its `set_epoch` also goes back to the start of the epoch that the loader stands in.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2)
            >>> loader.sampler.set_epoch(3)
            >>> loader.epoch
            3
        """
        return EpochSampler(self)

    def __len__(self) -> int:
        """This rank's batches in the whole of the epoch that it stands in."""
        self._promised = self._promised or self._length()
        return self._dealer().count(0, self._promised if self._runs_on() else self._length())

    def _length(self) -> int:
        return self._order.length(self._cursor.epoch)

    def __iter__(self) -> Iterator[Any]:
        require_adapters()
        self._length()  # Unreadable data is reported here, and not at the first batch.
        self._pass = object()
        return steady(self._hand_out(self._pass))

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "ResumableLoader is a loader, and no dataset. Loop over it in place of a DataLoader or StatefulDataLoader. "
            "For Trainer, return it from get_train_dataloader. For one record, use pipe.to_map_dataset()[i]."
        )

    def _hand_out(self, this_pass: object) -> Iterator[Any]:
        # The cursor is read at the first batch, because Lightning names the epoch after it has made the iterator.
        self._require(self._pass is this_pass)
        self._cursor.start_loop(self._unfinished)
        epoch = self.epoch
        while ((yield from self._from_here(this_pass)) and self.epoch == epoch) or (
            self._pass is this_pass and self._runs_on() and self._batches_left()
        ):
            pass

    def _from_here(self, this_pass: object) -> Generator[Any, None, bool]:
        """The rest of the epoch. It returns early, with True, if `skip` has moved the cursor."""
        cursor, dealer, runs, host = self._cursor, self._dealer(), self._in_runs(), self._current_host()
        epoch, start, length = cursor.epoch, cursor.position, self._length()
        if (run := running.get()) and run.training and epoch not in self._older:
            run.mark_orders()
        if not self._agreed:
            self._ranks.agree(self.dataset, self._order.seed, length)
            if self._order.is_shuffled:
                self._ranks.agree(self.dataset, "seed", self._order.seed, OTHER_SEED)
            self._agreed = True
        if cursor.idle:
            cursor.move(epoch, start)
            return False

        history, stride = self._history(), self._size * dealer.ranks * self._readers.count
        lanes = history.layouts(epoch) if self._is_laned() else ()
        if lanes:  # A state has one number of workers, which must hold for every rank.
            self._ranks.agree(self.dataset, "lanes", self._readers.count)
        if ((run and run.training) or self.sampler.fit) and not self._runs_on():
            self._keep_promise(dealer)
        self._last_epoch = epoch

        def tasks() -> Iterator[Task]:
            for step in dealer.steps(start, length):
                share = step, dealer.ranks, dealer.rank
                yield Task(epoch, length, lanes, stride, *(as_run(*share) if runs else share))

        left = dealer.count(start, length)
        if not left:
            cursor.history = history
            cursor.move(epoch + 1)
        with host.reporting() as progress:
            # The workers run ahead of the training loop, so the position is counted here.
            steps = zip(dealer.steps(start, length), self._workers.read(tasks), strict=True)
            for taken, (step, batch) in enumerate(steps, 1):
                left, batch, cursor.history = left - 1, host.placed(batch), history
                if left:
                    cursor.move(epoch, step.stop)
                    cursor.taken = taken
                    self._has_skipped = False
                    yield batch
                    if self._has_skipped and self._pass is this_pass:
                        return True
                    self._require(self._pass is this_pass and (cursor.epoch, cursor.position) == (epoch, step.stop))
                    cursor.taken = 0  # If the next cannot be read, that has ended the loop, and another may go on.
                    continue
                cursor.move(epoch + 1)
                cursor.ahead, progress.end_of_dataloader = replace(dealer, rank=0).count(step.stop, length), True
                if runs:
                    rows = host.rows_in(batch) if self.batch_size is None else 1
                    progress.remainder = (min(step.stop, length) - step.start) * rows
                yield batch
                cursor.ahead = 0
                if self._pass is not this_pass:
                    break
        return False

    def _keep_promise(self, dealer: Dealer) -> None:
        """A trainer asks for the length once, and ends every epoch there."""
        steps, promised = (dealer.count(0, length) for length in (self._length(), self._promised or self._length()))
        if steps != promised:
            raise CorpusError(
                f"Epoch {self.epoch} has {steps:,} batches, and the trainer expects {promised:,}. {VARYING}"
            )

    @staticmethod
    def _require(current: bool) -> None:
        if not current:
            raise RuntimeError(
                "This iterator was replaced by a newer one, or by load_state_dict or set_epoch. Iterate anew."
            )

    def locate(self, step: int, epoch: int | None = None) -> list[list[tuple[str, int]]]:
        """For each record of one of this rank's batches, the (file, record number) of all that went into it.

        It reads no record, and leaves the loader where it stands.

        Args:
            step: The batch's number within its epoch, from 0. After a resume it counts on from the steps before.
            epoch: By default the one that is being read, or that has just ended.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2)
            >>> loader.locate(1)
            [[('...abcd.txt', 2)], [('...abcd.txt', 3)]]
        """
        if epoch is None:
            epoch = self.epoch - (self._cursor.position == 0 and self._last_epoch == self.epoch - 1)
        history = self._history()
        order = self._older.get(at_least(0, "epoch", epoch), self._readers).order
        if self._cursor.resumed and epoch < history.entries[0][0]:
            raise StateError(
                f"The loaded state does not tell how epoch {epoch} was cut into steps. Ask a new loader that has the "
                "ranks and the batch size of that time."
            )
        return origins_in_step(partial(order.open, epoch), self._dealer(), history.layouts(epoch), operator.index(step))

    def skip(self, steps: int) -> None:
        """Pass over the next batches without reading them, also inside a loop. Call it on every rank.

        Args:
            steps: How many. They may reach into later epochs, and count as seen.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 1)
            >>> loader.skip(3)
            >>> list(loader)
            [['d']]
        """
        cursor, steps = self._cursor, at_least(0, "steps", steps)
        dealer = replace(self._dealer(), rank=0)  # With even=None, other ranks may have a step less.
        cursor.skipped, passed = cursor.skipped or steps > 0, min(steps, cursor.ahead)
        cursor.ahead, steps = cursor.ahead - passed, steps - passed
        while steps and (left := dealer.count(cursor.position, self._length())):
            cursor.history, taken = self._history(), min(steps, left)
            stop = dealer.step(cursor.position, self._length(), taken - 1).stop
            cursor.epoch, cursor.position = (cursor.epoch, stop) if taken < left else (cursor.epoch + 1, 0)
            steps, cursor.taken, self._has_skipped = steps - taken, 0, True

    def usage(self) -> dict[Any, Usage]:
        """For each source of a mix, the `records` that all ranks have had so far, and how many `passes` that is.

        Skipped and dropped records count, and a removed source is still listed. A pipe that is no mix is the source 0.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.mix({"letters": cp.files("abcd.txt").read_lines()}), 1)
            >>> loader.skip(6)
            >>> loader.usage()
            {'letters': {'records': 6, 'passes': 1.5}}
        """
        self._length()
        used = self._readers.order.usage(self._cursor)
        return {name: Usage(records=records, passes=passes) for name, (records, passes) in used.items()}

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as a few JSON-ready values. Any rank's will do.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2)
            >>> next(iter(loader)), loader.state_dict()["position"]
            (['a', 'b'], 2)
        """
        settings, is_older, now = self._order.settings(), self.epoch in self._older, self._readers.order
        now = now if is_older or now.has_changed else self._unchanged
        return state.stored(self._cursor, settings, self._gathered(), is_older, now.plans, now.plans_text)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved position. The ranks, workers and batch size may differ from those that saved it.

        Args:
            state_dict: What `state_dict()` gave. One from other data, another seed or another `shuffle` is a
                `StateError` that says what changed, unless `allow_changes` covers that.

        Example:
            >>> import corpuspipes as cp
            >>> loader = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2)
            >>> next(iter(loader))
            ['a', 'b']
            >>> resumed = cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 1)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> list(resumed)
            [['c'], ['d']]
        """
        cursor, settings, is_older, plans = state.restored(state_dict)
        now = self._unchanged
        orders = self._older_orders() if is_older else iter([now])
        first = next(orders, now)
        same = next((one for one in chain([first], orders) if not one.difference(settings)), None)
        order = same and (now if plans is None else now.with_past(plans, cursor.history))
        if same is None or order is None:
            order = same = changed_order(now, first, settings, plans, cursor, self._allows_changes)
        same = order if same is now else same
        if cursor.position and cursor.position > same.length(cursor.epoch):
            raise state.damaged(state_dict)
        if cursor.position and not cursor.history.entries and same.open(cursor.epoch).laned:
            raise StateError(
                "This state lacks the lanes of its shuffle by blocks, which torch.distributed.checkpoint dropped from "
                "states of version 1. Load one from the end of an epoch, or start this epoch again with set_epoch."
            )
        self._readers = self._readers if order is self._readers.order else self._readers.over(order)
        self._cursor, self._pass, self._older = cursor, None, {}
        if cursor.position:
            self._finish_in(same)
        # A larger batch with drop_last may find no step left. Ranks must agree on that, so ask as rank 0.
        if cursor.position and not replace(self._dealer(), rank=0).count(cursor.position, self._length()):
            cursor.epoch, cursor.position = cursor.epoch + 1, 0

    def _older_orders(self) -> Iterator[Order]:
        now = self._unchanged
        trees = older_orders(now.tree, isinstance(self.dataset, IterToMapConverter))
        return (now if tree is now.tree else Order(tree, now.asked, now.seed) for tree in trees)

    def _finish_in(self, order: Order) -> None:
        if order.tree is not self._unchanged.tree:
            self._older = {self.epoch: self._readers.over(order)}
            self._readers = self._readers.over(self._readers.order.after_older(order, self._cursor))

    def _current_host(self) -> Host:
        return run.evaluating if (run := running.get()) and run.evaluating else self._host

    def _gathered(self) -> bool:
        return self._current_host().gathers(self._cursor.runs)

    def _is_laned(self) -> bool:
        return self._order.open(self.epoch).laned

    def _history(self) -> state.History:
        """As it is if the run goes on from here. Only lanes depend on the workers."""
        workers = self._readers.count if self._is_laned() else 1
        now = Layout(self._cursor.position, self._ranks.now()[0], workers, self._size, self._in_runs())
        return self._cursor.history.going_on(self.epoch, now)

    def _in_runs(self) -> bool:
        return self._even is not None and self._gathered()

    def _dealer(self) -> Dealer:
        even = "pad" if self._even == "share" and self._gathered() else self._even
        return Dealer(self._size, *self._ranks.now(), self._drop_last, even)

    def _batches_left(self) -> int:
        return self._dealer().count(self._cursor.position, self._length())

    def _seek(self, batches: int) -> None:
        if batches and (run := running.get()) and run.has_older_orders():
            self._finish_in(next(self._older_orders(), self._unchanged))
        self._cursor.move(self.epoch)
        self._cursor.history = self._history()
        self._cursor.move(self.epoch, self._dealer().step(0, self._length(), batches).start)
