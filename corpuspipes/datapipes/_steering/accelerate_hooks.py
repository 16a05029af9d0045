"""The calls that Accelerate makes on a loader's dataset. That is torch's wrapper, which passes none of them on."""

from collections.abc import Callable
from typing import Any

from corpuspipes.datapipes._steering import courses, insides, trainers
from corpuspipes.datapipes._steering.course_files import hook_into


def _on_set_epoch(epoch: int) -> None:
    """Accelerate passes on both the script's calls of `set_epoch`, and its own as a pass starts."""
    prepared, starting = trainers.setting_epoch()
    if starting:
        courses.begin(hears_set_epoch=True)
    elif prepared is not None and (course := courses.course_of(prepared)) is not None:
        course.named = course.known = True


def _set_epoch(wrapper: object) -> Callable[[int], None]:
    if trainers.setting_epoch()[0] is None or not trainers.wraps_ours(wrapper):
        raise AttributeError("set_epoch")
    return _on_set_epoch


def _notice(wrapper: object) -> None:
    if (accelerator := trainers.preparing_accelerator()) is not None and trainers.wraps_ours(wrapper):
        hook_into(accelerator)


def _generator(wrapper: object) -> None:
    _notice(wrapper)
    raise AttributeError("generator")


def install() -> None:
    """`prepare` wraps the wrapper once more or, if it is to shard an iterable, asks for its generator."""
    wrapped_init = insides.Wrapper.__init__

    def __init__(self: object, *args: Any, **kwargs: Any) -> None:
        wrapped_init(self, *args, **kwargs)
        _notice(self)

    insides.Wrapper.__init__ = __init__
    insides.Wrapper.set_epoch, insides.PipeWrapper.generator = property(_set_epoch), property(_generator)
