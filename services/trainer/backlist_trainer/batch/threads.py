"""Encodes and ranks many subjects on all cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints
from backlist.core.queries import Queries, Subjects
from backlist.host.system import cores
from backlist_encoder.encoder import Encoder

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


_SUBJECTS_PER_PASS, _PASSES_AT_ONCE = 256, 32


def in_passes[Result](
    encoder: Encoder, subjects: Subjects, work: Callable[[Queries, Ints], Result]
) -> Iterator[list[Result]]:
    """Calls `work` with the queries and the rows of a few subjects at a time, and yields the results in order.

    They come a few passes at a time, so that a caller who writes them out holds few in memory.
    """
    passes = iter(np.array_split(np.arange(len(subjects)), -(-len(subjects) // _SUBJECTS_PER_PASS)))
    # Threads are enough, since the heavy steps all release the GIL.
    with ThreadPoolExecutor(cores()) as threads:
        while some := list(islice(passes, _PASSES_AT_ONCE)):
            yield list(threads.map(lambda rows: work(encoder.encode(subjects.take(rows)), rows), some))


class EncodedSubjects:
    """Holds subjects' queries, so that they can be ranked in several ways."""

    def __init__(self, passes: Iterable[tuple[Queries, Ints]]) -> None:
        self._passes = list(passes)
        self.profiles = np.concatenate([queries.profiles for queries, _ in self._passes])
        self.sources = np.concatenate([queries.embeddings.sources for queries, _ in self._passes])

    @classmethod
    def of(cls, bundle: Bundle, subjects: Subjects) -> EncodedSubjects:
        """Encodes subjects with this bundle's encoder."""
        return cls(chain.from_iterable(in_passes(Encoder(bundle), subjects, lambda *own: own)))

    def vectors(self) -> Floats:
        """Returns the subjects' vectors."""
        return np.concatenate([queries.embeddings.vectors for queries, _ in self._passes])

    def joined[Record: DataclassInstance](self, work: Callable[[Queries, Ints], Record]) -> Record:
        """Calls `work` as `in_passes` does, and joins its results, which are dataclasses of arrays."""
        with ThreadPoolExecutor(cores()) as threads:
            results = list(threads.map(work, *zip(*self._passes, strict=True)))
        names = [own.name for own in fields(results[0])]
        return replace(results[0], **{name: np.concatenate([getattr(one, name) for one in results]) for name in names})
