"""A fit's record as a file, and back."""

from collections.abc import Mapping

from covey.storage.fields import packed, unpacked
from covey.storage.migrations import migrate
from covey.storage.netcdf import Arrays, FilePath, read_file, write_file
from covey.storage.record import Record

DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


def save_record(model: str, record: Record, path: FilePath) -> None:
    arrays: Arrays = {}
    write_file(path, {"model": model} | packed(record, arrays), arrays)


def load_record(path: FilePath, states: Mapping[str, type]) -> tuple[str, Record]:
    """The model's name, and its record. `states` has the class of each model's state."""
    version, header, arrays = read_file(path)
    try:
        migrate(version, header, arrays)
        if (model := header["model"]) in states:
            record = unpacked(Record, header, arrays, states[model])
            if any(len(own.names) > own.flat.shape[1] for own in [record, *record.parts]):
                raise ValueError("it has more names than its draws have values")
            return model, record
    except DAMAGE as error:
        raise ValueError(f"{path} is not a whole Covey fit: {error!r}.") from error
    raise ValueError(f"{path} needs a newer Covey, or is damaged: it has the model {model!r}.")
