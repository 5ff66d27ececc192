"""Put things back after an error, wherever Ctrl-C happens to land.

These are functions and not context managers, because an interrupt can arrive between the end of
a ``with`` body and the start of its clean-up.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable, Sequence, TypeVar

T = TypeVar("T")


def undone_on_error(job: Callable[[], T], undo: Callable[[], None]) -> T:
    """Run a job, and ``undo`` if it raises. Running ``undo`` twice must do no harm."""
    try:
        return job()
    except BaseException:
        while True:
            try:
                undo()
                break
            except KeyboardInterrupt:
                continue
        raise


def always_undone(job: Callable[[], T], undo: Callable[[], None]) -> T:
    """Run a job and then ``undo``, which starts again if it is interrupted."""

    def both() -> T:
        result = job()
        undo()
        return result

    return undone_on_error(both, undo)


def in_turn(steps: Sequence[Callable[[], None]]) -> Callable[[], None]:
    """One undo that runs these, and any that are added to the sequence later."""

    def undo() -> None:
        for step in steps:
            step()

    return undo


def snapshot(objects: Iterable[Any]) -> Callable[[], None]:
    """Return a function that gives these objects back the attributes that they have now."""
    saved = [(vars(item), dict(vars(item))) for item in objects]

    def restore() -> None:
        for attributes, before in saved:
            attributes.update(before)
            for added in attributes.keys() - before.keys():
                del attributes[added]

    return restore
