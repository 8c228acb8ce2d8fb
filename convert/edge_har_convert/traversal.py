"""Graph traversal without recursion, since unrolled networks are deep."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def sort_topologically(roots: Iterable[T], inputs: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield `roots` and their dependencies, each once and after its own `inputs`."""
    seen: set[T] = set()
    path: list[T] = []
    pending = [iter(roots)]
    while pending:
        unseen = next((item for item in pending[-1] if item not in seen), None)
        if unseen is not None:
            seen.add(unseen)
            path.append(unseen)
            pending.append(iter(inputs(unseen)))
        else:
            pending.pop()
            if path:
                yield path.pop()
