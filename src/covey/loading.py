"""Opening a saved fit of any model."""

import os
from typing import Any

from covey.models.custom.fit import CustomFit
from covey.models.glm.fit import GlmFit
from covey.models.glm.mixed.fit import MixedFit
from covey.models.kmr.fit import KmrFit
from covey.models.mixture.fit import MixtureFit
from covey.runtime.workers import Runtime
from covey.storage.saving import load_record

_FITS: dict[str, Any] = {
    kind._MODEL: kind for kind in (CustomFit, GlmFit, KmrFit, MixedFit, MixtureFit)
}


def load(
    path: str | os.PathLike[str],
    *,
    trusted: bool = False,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """Open a fit that `fit.save` wrote, in this release or an earlier one.

    Nothing in the file is run while it loads. See :doc:`/docs/file-format`.

    Parameters
    ----------
    path
        The file.
    trusted
        Predicting, checking and extending evaluate the fit's formula. Unless this is true, they
        refuse one that uses more than arithmetic and the documented functions.
    threads, progress
        For the fit's methods, as in `glm_cmcmc`.

    Returns
    -------
    GlmFit, MixedFit, KmrFit, MixtureFit or CustomFit
        The fit that was saved.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> fit.save("fit.nc")
    >>> covey.load("fit.nc").formula
    'case ~ age + z1'
    """
    runtime = Runtime(threads, progress)
    model, record = load_record(path, {name: kind._STATE for name, kind in _FITS.items()})
    try:
        return _FITS[model](record, runtime, trusted)
    except (AssertionError, KeyError, ValueError) as error:
        raise ValueError(f"{path} needs a newer Covey, or is damaged: {error!r}.") from error
