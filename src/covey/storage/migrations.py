"""Each earlier format's header and arrays, changed in place into those of the next."""

import re
from collections.abc import Iterator

import numpy as np

from covey.storage.netcdf import Arrays, Header
from covey.storage.values import iana_name


def migrate(version: int, header: Header, arrays: Arrays) -> None:
    for earlier, step in _STEPS.items():
        if version <= earlier:
            for record in [*header.get("parts", []), header]:
                step(record, arrays)


def migrate_checkpoint(version: int, header: Header, arrays: Arrays) -> None:
    """Those before format 4 cannot be resumed: their draws were in a basis that they lacked."""
    if version == 4:
        header |= {"prior_mean": "prior_mean", "prior_root": "prior_root", "tables": []}
        for number, job in enumerate(header["jobs"]):
            names = {name.removeprefix(f"job{number}_"): name for name in arrays}
            header["tables"].append(_progress(job, names, arrays))
    if version <= 5:
        for progress in header["tables"]:
            _with_none_held(progress, arrays)
    if version <= 6:
        for progress in header["tables"]:
            progress["tuning"]["sites"]["caution"] = 0.0


def _from_1(record: Header, arrays: Arrays) -> None:
    """It had no imputed tables, and no label for the response."""
    record["options"]["response"] = record["options"].get("formula", "").partition("~")[0].strip()
    record |= {"draws": "draws", "parts": []}


def _from_2(record: Header, arrays: Arrays) -> None:
    """Its mixtures had neither a sketch nor sites."""
    if record["model"] == "mixture":
        names, arrays["nothing"] = record["arrays"], np.zeros(0)
        names |= dict.fromkeys(("sketch_rates", "site_centre", "site_weights"), "nothing")
        arrays[names["tally"]] = np.vstack([arrays[names["tally"]], [0, 0]])


def _from_3(record: Header, arrays: Arrays) -> None:
    options = record["options"]
    record |= {"transforms": None, "doubt": ""}
    options.setdefault("part", 0)
    if record["data"]:
        for column in _columns(record["data"]):
            if column["kind"] == "times":
                _split_zone(column)
    if record["model"] == "custom":
        options["reaches_for_tails"] = False
    else:
        options |= {"n_unexposed": 0, "aliased": [], "prior_is_default": False}
        arrays["no_directions"] = np.zeros((0, options["coefficients"]))
        record["arrays"]["undetermined"] = "no_directions"
    if record["model"] == "glm":
        options["overdispersion"] = None
    if record["model"] == "mixture":
        # The working coefficients were in a basis that the file did not hold.
        draws, first, width = arrays[record["draws"]], len(record["names"]), options["coefficients"]
        draws[:, :, first : first + width] = draws[:, :, :width]


def _columns(data: Header) -> Iterator[Header]:
    for column in [*data["columns"].values(), *data["index"]]:
        yield column["levels"] if column["kind"] == "levels" else column


def _split_zone(column: Header) -> None:
    """The zone was in the dtype's name, as its library chose to describe it."""
    column["zone"] = None
    if found := re.fullmatch(r"(datetime64\[\w+), (.+)\]", column["dtype"]):
        is_offset = re.fullmatch(r"UTC[-+]\d\d:\d\d", found[2])
        column["zone"] = found[2] if is_offset else iana_name(found[2]) or "UTC"
        column["dtype"] = f"{found[1]}]"


def _from_4(record: Header, arrays: Arrays) -> None:
    """All that was particular to a model lay in `options` and `arrays`."""
    model, fields = record["model"].removesuffix("_low_rank"), record["options"] | record["arrays"]
    record |= fields | {"model": model, "specification": None, "state": fields}
    record["convergence"] = {key: record[key] for key in ("diagnostics", "ess", "doubt")}
    if record["data"]:
        prior = {"mean": fields["prior_mean"], "root": fields["prior_root"]}
        prior |= {"description": fields["prior"], "is_default": fields["prior_is_default"]}
        rows = {"columns": record["data"], "transforms": record["transforms"]}
        record["specification"] = fields | rows | {"prior": prior, "extra_columns": fields["also"]}
    if model == "glm":
        scale = fields["scale_prior"]
        fields["scale_priors"] = [scale] if scale else []
    if model == "kmr":
        fields |= {"points": fields["Z"], "node_phis": fields["node_phi"]}
        fields["prior"] = {"nugget_sd_mean": None} | fields["kernel_prior"]
        record["state"] = {"knots": None, "rank_error": 0.0, "least_phi": 0.0} | fields
    if model == "mixture":
        unset = ["r_a", "r_b", "r_mean", "r_sd", "lambda_id_mean", "lambda_id_sd"]
        unset += ["sigma2_shape", "sigma2_scale", "inclusion_a", "inclusion_b"]
        fields["mixture_prior"] = dict.fromkeys(unset) | fields["mixture_prior"]
        units = {"exposures": fields["exposure_units"], "outcome": fields["outcome_unit"]}
        units["widening"] = _added(arrays, np.array(fields.get("widening", []), dtype=float))
        names = fields | {"path": _added(arrays, np.zeros((0, 0, 0)))}
        record["state"] = {
            "mixture": fields,
            "units": units,
            "rank_error": fields["rank_error"] or 0,
        }
        record["state"]["progress"] = _progress(fields["job"], names, arrays)


def _progress(job: Header, names: Header, arrays: Arrays) -> Header:
    """A mixture's chains. `names` has those of its arrays."""
    sites = {"centre": names["site_centre"], "weights": names["site_weights"]}
    last = zip(
        *(arrays[names[f"last_{key}"]] for key in ("theta", "sigma2", "latent")), strict=True
    )
    states = [
        {"theta": _added(arrays, theta), "sigma2": sigma2, "latent": _added(arrays, latent)}
        | {"key": [*job["key"], chain], "count": job["count"]}
        for chain, (theta, sigma2, latent) in enumerate(last)
    ]
    found = {"tuning": names | job | {"table": names, "sites": sites}, "states": states}
    return job | found | {"draws": names["path"], "acceptance_counts": names["tally"]}


def _added(arrays: Arrays, values: np.ndarray) -> str:
    arrays[name := f"added_{len(arrays)}"] = values
    return name


def _from_5(record: Header, arrays: Arrays) -> None:
    """It had no weights, only normal priors on coefficients, and three shapes for a scale's."""
    if given := record["specification"]:
        given |= {"weighting": None, "n_weightless": 0, "prior_only": False}
        description = f"coefficients {given['prior']['description']}"
        given["prior"] |= {"description": description, "shaped": [], "level_row": None}
    if "scale_priors" in record["state"]:
        record["state"]["cut_prior"] = None
        kinds = {"exponential": "positive", "half_cauchy": "t", "uniform": "uniform"}
        for prior in record["state"]["scale_priors"]:
            prior["distribution"] = {
                "text": prior["shape"],
                "kind": kinds[prior["shape"]],
                "shapes": [1.0] * (prior["shape"] != "uniform"),
                "location": prior["lower"],
                "scale": prior["size"] - prior["lower"],
                "autoscale": False,
            }
    if "mixture" in record["state"]:
        record["state"]["mixture"]["mixture_prior"]["sigma"] = None
        record["state"]["units"]["stated"] = _added(arrays, np.zeros(0, dtype=np.int64))
        _with_none_held(record["state"]["progress"], arrays)


def _with_none_held(progress: Header, arrays: Arrays) -> None:
    for state in progress["states"]:
        state["held"] = _added(arrays, np.zeros(0))


def _from_6(record: Header, arrays: Arrays) -> None:
    """Its mixtures had no modifier, and no counts."""
    if "mixture" in record["state"]:
        record["state"]["mixture"] |= {"modifier": None, "levels": []}
        record["state"]["mixture"]["mixture_prior"]["dispersion"] = None
        record["state"]["progress"]["tuning"]["sites"]["caution"] = 0.0


_STEPS = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4, 5: _from_5, 6: _from_6}
