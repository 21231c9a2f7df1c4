"""Runs a move on another device's arrays, so that particles stay there between steps."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.sampling.target import Move, Segment


@dataclass(frozen=True)
class OnDevice:
    """`arrays` is the device's array module, and `target` takes and returns its arrays."""

    move: Move
    target: Any
    arrays: Any

    @property
    def name(self) -> str:
        return self.move.name

    @property
    def efficiency(self) -> float:
        return self.move.efficiency

    def advance(
        self, target: Any, points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        move, points = self._uploaded(self.move), self.arrays.asarray(points)
        uploading = _UploadingGenerator(rng, self.arrays)
        for segment in move.advance(self.target, points, iterations, uploading):
            yield dataclasses.replace(segment, draws=self.arrays.asnumpy(segment.draws))

    def _uploaded(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.arrays.asarray(value)
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return value
        names = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{n: self._uploaded(getattr(value, n)) for n in names})


class _UploadingGenerator:
    """Random numbers are made on the host, in bulk, so that a seed means the same everywhere."""

    def __init__(self, rng: np.random.Generator, arrays: Any) -> None:
        self._rng, self._arrays = rng, arrays

    def __getattr__(self, name: str) -> Any:
        def draw(*arguments: Any) -> Any:
            drawn = getattr(self._rng, name)(*arguments)
            return self._arrays.asarray(drawn) if isinstance(drawn, np.ndarray) else drawn

        return draw
