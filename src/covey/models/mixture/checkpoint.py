"""A file that holds each table's chains as they stood after their last segment."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.table import Columns
from covey.models.mixture.chains import Chains
from covey.models.mixture.model import MixtureModel
from covey.priors.coefficients import NormalPrior
from covey.storage.netcdf import Arrays, FilePath, Header, read_file, write_file

_SECONDS_BETWEEN_SAVES = 10.0


class Checkpoint:
    """A run is known by its inputs as they were given, which no processor's rounding can change."""

    def __init__(
        self, path: FilePath, columns: Columns, settings: dict[str, Any], prior: NormalPrior
    ) -> None:
        self._path, self._saved = Path(path).expanduser(), -np.inf
        self._identity = _identity(columns, settings | {"default_prior": prior.is_default})
        self._header: Header = {"jobs": []}
        self._arrays: Arrays = {}
        self.prior = prior
        if self._path.exists():
            self._resume()

    def _resume(self) -> None:
        """Under the prior that the run began with."""
        _, self._header, self._arrays = read_file(self._path)
        if self._header.get("checkpoint") == self._identity:
            given, mean, root = self.prior, self._arrays["prior_mean"], self._arrays["prior_root"]
            self.prior = replace(given, mean=mean, root=root)
            if given.is_default or (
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
        if len(self._header["jobs"]) not in (0, len(models)):
            raise self._mismatch()
        runs = []
        for number, fields in enumerate(self._header["jobs"]):
            own = {name.removeprefix(f"job{number}_"): v for name, v in self._arrays.items()}
            runs.append(Chains.unpacked(models[number], fields, own, own["path"]))
        return runs

    def save(self, runs: Sequence[Chains], when_due: bool = False) -> None:
        if when_due and time.monotonic() - self._saved < _SECONDS_BETWEEN_SAVES:
            return
        headers, arrays = [], {"prior_mean": self.prior.mean, "prior_root": self.prior.root}
        for number, chains in enumerate(runs):
            header, own = chains.packed()
            headers.append(header)
            own |= {"path": chains.draws}
            arrays |= {f"job{number}_{name}": values for name, values in own.items()}
        write_file(self._path, {"checkpoint": self._identity, "jobs": headers}, arrays)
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
