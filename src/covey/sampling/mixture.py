"""A mixture of Student t's, for targets with several modes or scales, and its fit to points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.sampling.location_scale import LocationScale, Student

FREEDOM = 6.0
_EM_ROUNDS = 8


@dataclass(frozen=True)
class Mixture:
    parts: Sequence[Student]
    weights: np.ndarray

    @classmethod
    def even(cls, shapes: Sequence[LocationScale]) -> "Mixture":
        parts = [Student(shape, FREEDOM) for shape in shapes]
        return cls(parts, np.full(len(parts), 1 / len(parts)))

    def blended(self, other: "Mixture", share_of_other: float) -> "Mixture":
        weights = [(1 - share_of_other) * self.weights, share_of_other * other.weights]
        return Mixture([*self.parts, *other.parts], np.concatenate(weights))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        sizes = rng.multinomial(count, self.weights)
        drawn = [part.draw(size, rng)[0] for part, size in zip(self.parts, sizes, strict=True)]
        points = rng.permutation(np.concatenate(drawn))
        return points, self.log_density(points)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.shares(points)[0]

    def shares(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density, and each part's share of it: (points,) and (parts, points)."""
        joint = np.array([part.log_density(points) for part in self.parts])
        joint += np.log(self.weights)[:, None]
        top = joint.max(axis=0)
        relative = np.exp(joint - top)
        total = relative.sum(axis=0)
        return top + np.log(total), relative / total

    def fitted(self, points: np.ndarray, most_parts: int, rng: np.random.Generator) -> "Mixture":
        """Expectation-maximisation from this mixture, splitting heavy parts to fill the number."""
        mixture = self._updated(points)
        while len(mixture.parts) < most_parts:
            mixture = mixture._with_heaviest_split(rng)
        for _ in range(_EM_ROUNDS):
            mixture = mixture._updated(points)
        return mixture

    def _updated(self, points: np.ndarray) -> "Mixture":
        dimension = points.shape[1]
        parts, masses = [], []
        all_shares = self.shares(points)[1]
        least = min(2.0 * dimension + 4, all_shares.sum(axis=1).max())
        for part, shares in zip(self.parts, all_shares, strict=True):
            if (mass := shares.sum()) < least:
                continue
            standard = part.shape.standardise(points)
            weights = shares * (FREEDOM + dimension) / (FREEDOM + np.square(standard).sum(axis=1))
            centre = weights @ standard / weights.sum()
            spread = (standard - centre) * np.sqrt(weights)[:, None]
            covariance = (spread.T @ spread + dimension * np.eye(dimension)) / (mass + dimension)
            root = part.shape.root @ np.linalg.cholesky(covariance)
            parts.append(Student(LocationScale(part.shape.place(centre), root), FREEDOM))
            masses.append(mass)
        return Mixture(parts, np.array(masses) / sum(masses))

    def _with_heaviest_split(self, rng: np.random.Generator) -> "Mixture":
        at = int(self.weights.argmax())
        shape = self.parts[at].shape
        direction = rng.standard_normal(len(shape.centre))
        offset = 0.7 * shape.root @ direction / np.linalg.norm(direction)
        centres = shape.centre + offset, shape.centre - offset
        halves = [Student(LocationScale(centre, shape.root), FREEDOM) for centre in centres]
        parts = [*self.parts[:at], *self.parts[at + 1 :], *halves]
        return Mixture(parts, np.append(np.delete(self.weights, at), [self.weights[at] / 2] * 2))
