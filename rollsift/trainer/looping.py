"""Makes a loader endless."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TypeVar

from rollsift.settings.flags import check

T = TypeVar("T")


def endless(loader: Iterable[T], *, first_epoch: int = 0) -> Iterator[T]:
    """Goes through a loader again and again, and tells each new epoch to whatever shuffles it.

    Args:
        loader: any iterable. `set_epoch` is called on its dataset or sampler.
        first_epoch: where a resumed training goes on.

    Example:
        for step, batch in zip(range(1000), endless(loader)): ...
    """
    batches = getattr(loader, "batch_sampler", None)
    parts = [loader, batches, getattr(batches, "sampler", None)]
    parts += [getattr(loader, name, None) for name in ("dataset", "sampler")]
    setters = {id(part): tell for part in parts if (tell := getattr(part, "set_epoch", None))}
    for epoch in count(first_epoch):
        for set_epoch in setters.values():
            set_epoch(epoch)
        gave = epoch == first_epoch  # a resumed loader may stand at the end of its epoch
        for item in loader:
            gave = True
            yield item
        check(gave, f"the loader gave nothing in epoch {epoch}: it is empty, or a spent iterator")
