"""A record as one netCDF file. docs/file-format.md describes it. Reading runs no code."""

import json
import os
import secrets
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covey.formula.columns import as_stored
from covey.formula.table import Columns
from covey.results.record import Record
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics

FORMAT = 3

_Put = Callable[[np.ndarray], str]
_Path = str | os.PathLike[str]


def save_record(record: Record, path: _Path) -> None:
    arrays: dict[str, np.ndarray] = {"draws": record.path}

    def put(values: np.ndarray) -> str:
        arrays[name := f"array_{len(arrays)}"] = values
        return name

    write_file(path, _packed_record(record, "draws", put), arrays)


def load_record(path: _Path) -> Record:
    header, arrays = read_file(path)
    try:
        return _unpacked_record(header, arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a whole Covey fit: {error!r}.") from error


def _packed_record(record: Record, draws: str, put: _Put) -> dict[str, Any]:
    return {
        "model": record.model,
        "draws": draws,
        "iterations": record.iterations,
        "names": record.names,
        "ess": record.convergence.ess,
        "diagnostics": {k: put(v) for k, v in vars(record.convergence.diagnostics).items()},
        "options": record.options,
        "arrays": {name: put(values) for name, values in record.arrays.items()},
        "data": None if record.columns is None else _packed_columns(record.columns, put),
        "parts": [_packed_record(part, put(part.path), put) for part in record.parts],
    }


def _unpacked_record(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Record:
    header = {"draws": "draws", "parts": []} | header  # Format 1 had neither.
    diagnostics = Diagnostics(**{k: arrays[v] for k, v in header["diagnostics"].items()})
    return Record(
        header["model"],
        arrays[header["draws"]],
        header["iterations"],
        header["names"],
        Convergence(diagnostics, header["ess"]),
        header["options"],
        {name: arrays[stored] for name, stored in header["arrays"].items()},
        header["data"] and _unpacked_columns(header["data"], arrays),
        [_unpacked_record(part, arrays) for part in header["parts"]],
    )


def write_file(path: _Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Written beside its place and then moved there, so that a failure harms no earlier file."""
    import h5netcdf

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
    partial, text = target.with_name(f".covey-{secrets.token_hex(8)}.partial"), json.dumps(header)
    try:
        partial.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666, exist_ok=False)
        with h5netcdf.File(partial, "w") as file:
            file.attrs["covey_format"], file.attrs["covey"] = FORMAT, text
            file.attrs["checksum"] = _checksum(text, arrays)
            for name, values in arrays.items():
                sizes = {f"{name}_{axis}": size for axis, size in enumerate(values.shape)}
                file.dimensions.update(sizes)
                file.create_variable(name, tuple(sizes), values.dtype, data=values)
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read_file(path: _Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    import h5netcdf

    source = Path(path).expanduser()
    with source.open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                version = int(file.attrs["covey_format"])
                if version <= FORMAT:
                    text, checksum = file.attrs["covey"], file.attrs["checksum"]
                    arrays = _read_arrays(file.variables, source.stat().st_size)
        except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"{path} is not a Covey file, or it is cut short or damaged."
            ) from error
    if version > FORMAT:
        raise ValueError(
            f"{path} is in format {version}, from a newer Covey than this one, which reads up to "
            f"format {FORMAT}. Upgrade Covey."
        )
    if _checksum(text, arrays) != checksum:
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    return json.loads(text), arrays


def _read_arrays(variables: Any, file_size: int) -> dict[str, np.ndarray]:
    declared = sum(np.prod(v.shape, dtype=float) * v.dtype.itemsize for v in variables.values())
    if declared > file_size:
        raise ValueError("Its arrays claim more room than the file has.")
    return {name: np.asarray(variable[...]) for name, variable in variables.items()}


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> int:
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(np.ravel(arrays[name]).data, total)
    return total


def _packed_columns(columns: Columns, put: _Put) -> dict[str, Any]:
    index = columns.used_index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return {
        "columns": {
            name: _packed(as_stored(column), put) for name, column in columns.values.items()
        },
        "index": [_packed(level, put) for level in levels],
        "index_names": [None if name is None else str(name) for name in index.names],
    }


def _unpacked_columns(packed: dict[str, Any], arrays: dict[str, np.ndarray]) -> Columns:
    levels, names = [_unpacked(level, arrays) for level in packed["index"]], packed["index_names"]
    index = pd.MultiIndex.from_arrays(levels, names=names)
    values = {name: _unpacked(column, arrays) for name, column in packed["columns"].items()}
    return Columns(values, index if len(levels) > 1 else pd.Index(levels[0], name=names[0]))


def _packed(values: Any, put: _Put) -> dict[str, Any]:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        values = pd.Categorical(values)
        used = values if len(dtype.categories) == 2 else values.remove_unused_categories()
        levels = _packed(used.categories, put)
        return {
            "kind": "levels",
            "codes": put(used.codes),
            "levels": levels,
            "ordered": used.ordered,
        }
    if dtype.kind in "Mm" and not isinstance(dtype, pd.ArrowDtype):
        times = pd.Index(values)
        return {"kind": "times", "values": put(times.asi8), "dtype": str(times.dtype)}
    if dtype.kind in "biuf" and not pd.isna(values).any():
        numbers = np.asarray(values, dtype=getattr(dtype, "numpy_dtype", dtype))
        stored = numbers.astype(
            {"b": np.int8, "f": float}.get(dtype.kind, numbers.dtype), copy=False
        )
        return {"kind": "numbers", "values": put(stored), "dtype": numbers.dtype.name}
    return {
        "kind": "text",
        "values": [value if type(value) is int else str(value) for value in values],
    }


def _unpacked(packed: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    if packed["kind"] == "levels":
        levels = pd.Index(_unpacked(packed["levels"], arrays))
        return pd.Categorical.from_codes(arrays[packed["codes"]], levels, packed["ordered"])
    if packed["kind"] == "times":
        return pd.array(arrays[packed["values"]], dtype=packed["dtype"])
    if packed["kind"] == "numbers":
        return arrays[packed["values"]].astype(packed["dtype"], copy=False)
    return np.array(packed["values"], dtype=object)
