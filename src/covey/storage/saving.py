"""A record as a file's header and arrays, and back."""

import numpy as np

from covey.formula.evaluation import Transforms
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics
from covey.storage.columns import Put, packed_columns, unpacked_columns
from covey.storage.migrations import migrate
from covey.storage.netcdf import Arrays, FilePath, Header, read_file, write_file
from covey.storage.record import Record
from covey.storage.values import decoded, encoded


def save_record(record: Record, path: FilePath) -> None:
    arrays: Arrays = {"draws": record.draws}

    def put(values: np.ndarray) -> str:
        arrays[name := f"array_{len(arrays)}"] = values
        return name

    write_file(path, _packed(record, "draws", put), arrays)


def load_record(path: FilePath) -> Record:
    version, header, arrays = read_file(path)
    try:
        migrate(version, header, arrays)
        return _unpacked(header, arrays)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} is not a whole Covey fit: {error!r}.") from error


def _packed(record: Record, draws: str, put: Put) -> Header:
    transforms = record.transforms
    return {
        "model": record.model,
        "draws": draws,
        "iterations": record.iterations,
        "names": record.names,
        "ess": record.convergence.ess,
        "doubt": record.convergence.doubt,
        "diagnostics": {k: put(v) for k, v in vars(record.convergence.diagnostics).items()},
        "options": record.options,
        "arrays": {name: put(values) for name, values in record.arrays.items()},
        "data": None if record.columns is None else packed_columns(record.columns, put),
        "transforms": None if transforms.before_format_4 else encoded(transforms.states),
        "parts": [_packed(part, put(part.draws), put) for part in record.parts],
    }


def _unpacked(header: Header, arrays: Arrays) -> Record:
    diagnostics = Diagnostics(**{k: arrays[v] for k, v in header["diagnostics"].items()})
    states = decoded(header["transforms"])
    return Record(
        header["model"],
        arrays[header["draws"]],
        header["iterations"],
        header["names"],
        Convergence(diagnostics, header["ess"], header["doubt"]),
        header["options"],
        {name: arrays[stored] for name, stored in header["arrays"].items()},
        header["data"] and unpacked_columns(header["data"], arrays),
        Transforms(before_format_4=True) if states is None else Transforms(states),
        [_unpacked(part, arrays) for part in header["parts"]],
    )
