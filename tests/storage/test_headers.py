"""A file whose checksum holds, but whose header lacks a field or has a wrong one, is refused."""

import copy
import functools
import operator

import pytest
from saved_files import SAVED
from write_saved import CHECKPOINTS

import covey
from covey.storage import saving
from covey.storage.netcdf import FORMAT, read_file, write_file

REFUSAL = r"fit\.nc (is not a whole|needs a newer)"
MISSING = object()
ILL_TYPED = {
    str: [7, ["a"]],
    int: ["seven", 1.5, [1]],
    float: ["seven", [1.0]],
    bool: ["yes", 1],
    list: ["", "ab", {}, 7],
    dict: ["ab", [], 7],
    type(None): [[[]], {"a": 1}],
}


def fields(value, place=()):
    """Each one's place and value. Of a list, only the first item; and none of the user's labels."""
    inner = value.items() if isinstance(value, dict) else []
    for key, own in enumerate(value[:1]) if isinstance(value, list) else inner:
        yield (*place, key), own
        if key not in ("columns", "transforms"):
            yield from fields(own, (*place, key))


def changed(header, place, value):
    header = copy.deepcopy(header)
    owner = functools.reduce(operator.getitem, place[:-1], header)
    if value is MISSING:
        del owner[place[-1]]
    else:
        owner[place[-1]] = value
    return header


@pytest.mark.parametrize("case", ["custom", "imputed", "mixed", "kmr_low_rank", "grouped_mixture"])
def test_every_field_must_be_there_and_of_its_type(case, monkeypatch):
    _, header, arrays = read_file(SAVED / f"{case}_format_{FORMAT}.nc")
    accepted = []
    for place, value in fields(header):
        for wrong in ILL_TYPED[type(value)] + [MISSING] * isinstance(place[-1], str):
            if (place[-1], wrong) == ("rank", "seven"):  # As "auto" is, it may be text.
                continue
            contents = FORMAT, changed(header, place, wrong), arrays
            monkeypatch.setattr(saving, "read_file", lambda _, contents=contents: contents)
            try:
                covey.load("fit.nc")
            except ValueError as error:
                assert str(error).startswith("fit.nc "), place
            else:
                accepted.append((place, wrong))
    assert accepted == []


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("specification",), None),
        (("specification", "family"), "weibull"),
        (("specification", "link"), "cauchit"),
        (("specification", "prior", "root"), "elsewhere"),
        (("specification", "columns", "index"), []),
        (("specification", "columns", "columns", "age", "kind"), "pictures"),
        (("draws",), "array_1"),
        (("names",), ["a"] * 99),
        (("names",), None),
        (("model",), "kmr"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_field_of_the_right_type_that_makes_no_sense_is_refused(place, value, tmp_path):
    _, header, arrays = read_file(SAVED / f"glm_format_{FORMAT}.nc")
    write_file(tmp_path / "fit.nc", changed(header, place, value), arrays)
    with pytest.raises(ValueError, match=REFUSAL):
        covey.load(tmp_path / "fit.nc")


@pytest.mark.parametrize("value", [MISSING, "seven"], ids=["missing", "ill-typed"])
def test_a_checkpoint_with_a_wrong_field_is_refused_and_kept(value, tmp_path):
    _, header, arrays = read_file(SAVED / "checkpoints" / f"gaussian_format_{FORMAT}.nc")
    write_file(path := tmp_path / "run.nc", changed(header, ("tables", 0, "stage"), value), arrays)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"run\.nc is not a checkpoint"):
        CHECKPOINTS["gaussian"](checkpoint=path)
    assert path.read_bytes() == before
