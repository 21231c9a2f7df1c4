"""A centre and a covariance: the shape that every move is tuned to."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from covey.sampling.target import arrays_of


@dataclass(frozen=True)
class LocationScale:
    """Points are `centre + root @ z` for standard z, so the covariance is `root @ root.T`."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def standard(cls, dimension: int) -> "LocationScale":
        return cls(np.zeros(dimension), np.eye(dimension))

    @functools.cached_property
    def inverse_root(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    @functools.cached_property
    def log_volume(self) -> float:
        return 0.0 if self.is_unturned else float(np.linalg.slogdet(self.root)[1])

    @functools.cached_property
    def is_unturned(self) -> bool:
        """An identity root, whose product would cost a wide model more than its likelihood."""
        root = self.root
        return len(root) > 16 and bool((root == arrays_of(root).eye(len(root))).all())

    def place(self, standard: np.ndarray) -> np.ndarray:
        placed = standard.copy() if self.is_unturned else standard @ self.root.T
        return np.add(placed, self.centre, out=placed)

    def stretched(self, steps: np.ndarray) -> np.ndarray:
        """Steps in z, as steps of the points. It and `pulled_back` may overwrite their argument."""
        return steps @ self.root.T

    def pulled_back(self, gradients: np.ndarray) -> np.ndarray:
        """Those of the points, in z."""
        return gradients @ self.root

    def standardise(self, points: np.ndarray) -> np.ndarray:
        centred = points - self.centre
        return centred if self.is_unturned else centred @ self.inverse_root.T

    def fitted(self, points: np.ndarray, weight_of_self: float) -> "LocationScale":
        """The moments of `points`, shrunk to this covariance as if it came from so many points."""
        standard = self.standardise(points)
        centre = standard.mean(axis=0)
        covariance = _shrunk_covariance(standard - centre, weight_of_self)
        return LocationScale(self.place(centre), self.root @ _cholesky(covariance))

    def fitted_with_gradients(self, points: np.ndarray, gradients: np.ndarray) -> "LocationScale":
        """The geometric mean of the points' covariance and the inverse of their gradients'.

        For a normal target that is its covariance exactly, from few points and from any points.
        """
        standard, slopes = self.standardise(points), gradients @ self.root
        centre = standard.mean(axis=0)
        spread = _cholesky(_shrunk_covariance(standard - centre, 1.0))
        steepness = _shrunk_covariance(slopes - slopes.mean(axis=0), 1.0)
        values, vectors = linalg.eigh(spread.T @ steepness @ spread, driver="evd")
        root = spread @ vectors * np.maximum(values, 1e-15 * values[-1]) ** -0.25
        return LocationScale(self.place(centre), self.root @ root)


class OfTheLast(LocationScale):
    """Of the last coordinates, for HMC on points whose many others are standard already."""

    def stretched(self, steps: np.ndarray) -> np.ndarray:
        steps[:, -len(self.root) :] = steps[:, -len(self.root) :] @ self.root.T
        return steps

    def pulled_back(self, gradients: np.ndarray) -> np.ndarray:
        gradients[:, -len(self.root) :] = gradients[:, -len(self.root) :] @ self.root
        return gradients


def _shrunk_covariance(centred: np.ndarray, weight: float) -> np.ndarray:
    identity = arrays_of(centred).eye(centred.shape[1])
    return (centred.T @ centred + weight * identity) / (len(centred) + weight)


def _cholesky(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(covariance + np.diag(1e-12 * np.diag(covariance)))


@dataclass(frozen=True)
class Student:
    """A multivariate Student t, with `shape` as its centre and scale."""

    shape: LocationScale
    freedom: float

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points and their log densities."""
        standard = rng.standard_normal((count, len(self.shape.centre)))
        standard *= np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        return self.shape.place(standard), self._log_density(standard)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self._log_density(self.shape.standardise(points))

    def _log_density(self, standard: np.ndarray) -> np.ndarray:
        dimension, freedom = standard.shape[1], self.freedom
        peak = math.lgamma((freedom + dimension) / 2) - math.lgamma(freedom / 2)
        peak -= dimension / 2 * math.log(freedom * math.pi) + self.shape.log_volume
        squares = np.einsum("ij,ij->i", standard, standard)
        return peak - (freedom + dimension) / 2 * np.log1p(squares / freedom)
