"""A file that holds each table's chains as they stood after their last segment."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.table import Columns
from covey.models.mixture.chains import Chains, Progress
from covey.models.mixture.exposures import Mixture
from covey.models.mixture.model import MixtureModel
from covey.priors.coefficients import NormalPrior
from covey.priors.stated import StatedPriors
from covey.storage.fields import packed, unpacked
from covey.storage.migrations import migrate_checkpoint
from covey.storage.netcdf import Arrays, FilePath, Header, read_file, write_file
from covey.storage.saving import DAMAGE

_SECONDS_BETWEEN_SAVES = 10.0


@dataclass(frozen=True)
class _Contents:
    checkpoint: str
    prior_mean: np.ndarray
    prior_root: np.ndarray
    tables: list[Progress]


class Checkpoint:
    """A run is known by its inputs as they were given, which no processor's rounding can change."""

    def __init__(
        self,
        path: FilePath,
        columns: Columns,
        mixture: Mixture,
        call: Header,
        stated: StatedPriors,
        prior: NormalPrior,
    ) -> None:
        self._has_prior_var = stated.raw is not None
        named = {key: distribution for key, (distribution, _) in stated.named.items()}
        # Left out if there are none, as it was before there could be any.
        if by_key := [[key, *astuple(own)] for key, own in (named | stated.others).items()]:
            call = call | {"prior": by_key}
        self._path, self._saved, self.prior = Path(path).expanduser(), -np.inf, prior
        settings = {
            key: value for key, value in vars(mixture.mixture_prior).items() if value is not None
        }
        asked = {
            key: value
            for key, value in vars(mixture).items()
            if mixture.modifier or key not in ("modifier", "levels")
        }
        call = call | asked | {"mixture_prior": settings, "default_prior": prior.is_default}
        self._identity, self._tables = _identity(columns, call), list[Progress]()
        if self._path.exists():
            self._resume()

    def _resume(self) -> None:
        """Under the prior that the run began with."""
        version, header, arrays = read_file(self._path)
        if header.get("checkpoint") == self._identity:
            try:
                migrate_checkpoint(version, header, arrays)
                given, saved = self.prior, unpacked(_Contents, header, arrays)
            except DAMAGE as error:
                raise self._mismatch() from error
            mean, root, self._tables = saved.prior_mean, saved.prior_root, saved.tables
            self.prior = replace(given, mean=mean, root=root)
            if not self._has_prior_var or (
                np.array_equal(given.mean, mean)
                and np.allclose(given.root, root, 1e-9, 1e-12 * np.abs(given.root).max(0))
            ):
                return
        raise self._mismatch()

    def _mismatch(self) -> ValueError:
        return ValueError(
            f"{self._path} is not a checkpoint of these data and settings, so it was left as "
            "it is. Give another path, or delete it to start afresh."
        )

    def runs(self, models: Sequence[MixtureModel]) -> list[Chains]:
        """None, if the run is new."""
        # Imputed tables have the same columns as one table that stacks them.
        if len(self._tables) not in (0, len(models)):
            raise self._mismatch()
        return [Chains(**vars(own), model=models[at]) for at, own in enumerate(self._tables)]

    def save(self, runs: Sequence[Chains], when_due: bool = False) -> None:
        if when_due and time.monotonic() - self._saved < _SECONDS_BETWEEN_SAVES:
            return
        tables, prior, arrays = [run.progress() for run in runs], self.prior, Arrays()
        header = packed(_Contents(self._identity, prior.mean, prior.root, tables), arrays)
        write_file(self._path, header, arrays)
        self._saved = time.monotonic()


def _identity(columns: Columns, settings: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for column in columns.values.values():
        if column.dtype.kind not in "biuf":
            levels = pd.Categorical(column)
            digest.update(json.dumps([*map(str, levels.categories)]).encode())
            column = levels.codes
        digest.update(np.ascontiguousarray(column, dtype="<f8").data)
    return digest.hexdigest()
