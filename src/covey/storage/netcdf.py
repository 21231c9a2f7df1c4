"""A JSON header and some arrays as one netCDF file. Reading runs no code."""

import io
import json
import mmap
import os
import secrets
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

FORMAT = 7

FilePath = str | os.PathLike[str]
Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"


def write_file(path: FilePath, header: Header, arrays: Arrays) -> None:
    """Made in memory, since HDF5 crashes the process if the disk fills up under it."""
    import h5netcdf

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
    contents, text = io.BytesIO(), json.dumps(header)
    with h5netcdf.File(contents, "w") as file:
        file.attrs["covey_format"], file.attrs["covey"] = FORMAT, text
        file.attrs["checksum"] = _checksum(text, arrays)
        for name, values in arrays.items():
            sizes = {f"{name}_{axis}": size for axis, size in enumerate(values.shape)}
            file.dimensions.update(sizes)
            file.create_variable(name, tuple(sizes), values.dtype, data=values)
    stem = f".covey-{zlib.crc32(os.fsencode(target.name)):08x}"
    for left_by_a_killed_save in target.parent.glob(f"{stem}-*.partial"):
        left_by_a_killed_save.unlink(missing_ok=True)
    while not _replace(target, f"{stem}-{secrets.token_hex(8)}.partial", contents):
        pass


def _replace(target: Path, partial_name: str, contents: io.BytesIO) -> bool:
    """By way of a partial file, so that a failure harms no earlier one.

    False if another save to the same path has cleared the partial file away.
    """
    partial, mode = target.with_name(partial_name), 0o666
    if target.exists():
        mode = target.stat().st_mode & 0o777
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            file.write(contents.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        try:
            partial.replace(target)
        except FileNotFoundError:
            return False
        return True
    finally:
        partial.unlink(missing_ok=True)


def read_file(path: FilePath) -> tuple[int, Header, Arrays]:
    """The file's format, its header and its arrays."""
    import h5netcdf

    source = Path(path).expanduser()
    with source.open("rb") as stream:
        try:
            _check_heaps(stream)
            with h5netcdf.File(stream, "r") as file:
                version = int(file.attrs["covey_format"])
                if version <= FORMAT:
                    text = file.attrs["covey"]
                    arrays = _read_arrays(file.variables, source.stat().st_size)
                    is_whole = bool(_checksum(text, arrays) == file.attrs["checksum"])
                    header = dict(json.loads(text)) if is_whole else {}
        except MemoryError:
            raise
        except Exception as error:  # HDF5 reports damage by many kinds of error.
            raise ValueError(
                f"{path} is not a Covey file, or it is cut short or damaged."
            ) from error
    if version > FORMAT:
        raise ValueError(
            f"{path} is in format {version}, from a newer Covey than this one, which reads up to "
            f"format {FORMAT}. Upgrade Covey."
        )
    if not is_whole:
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    return version, header, arrays


def _check_heaps(stream: BinaryIO) -> None:
    """HDF5 keeps text in heaps that have no checksum, and never returns from a damaged one.

    A heap and each object in it start with 16 bytes, of which the last 8 are a size. The free space
    is the object numbered 0, which comes last and counts its own 16 bytes.
    """
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as whole:

        def number(at: int, size: int) -> int:
            return int.from_bytes(whole[at : at + size], "little")

        end = 0
        while (start := whole.find(_HEAP_SIGNATURE, end)) >= 0:
            at, end = start + 16, start + number(start + 8, 8)
            while at + 16 <= end and number(at, 2):
                at += 16 + -(-number(at + 8, 8) // 8) * 8
            if not at <= end <= len(whole) or (at + 16 <= end and number(at + 8, 8) != end - at):
                raise ValueError("The objects in a heap do not add up to its size.")


def _read_arrays(variables: Any, file_size: int) -> Arrays:
    declared = sum(np.prod(v.shape, dtype=float) * v.dtype.itemsize for v in variables.values())
    if declared > file_size:
        raise ValueError("Its arrays claim more room than the file has.")
    return {name: np.asarray(variable[...]) for name, variable in variables.items()}


def _checksum(text: str, arrays: Arrays) -> int:
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(np.ravel(arrays[name]).data, total)
    return total
