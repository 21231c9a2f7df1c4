"""Opening a saved fit of any model."""

import os
from typing import Any

from covey.models.custom.fit import CustomFit
from covey.models.glm.fit import GlmFit
from covey.models.kmr.fit import KmrFit
from covey.models.mixture.fit import MixtureFit
from covey.runtime.workers import Runtime
from covey.storage.saving import load_record

_FITS: dict[str, Any] = {kind._MODEL: kind for kind in (CustomFit, GlmFit, KmrFit, MixtureFit)}


def load(
    path: str | os.PathLike[str],
    *,
    trusted: bool = False,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """Open a fit that `fit.save` wrote. Nothing in the file is run while it loads.

    Predicting, checking and extending evaluate the fit's formula. That is refused unless the
    formula uses only arithmetic and the documented functions, or `trusted` is true.
    `threads` and `progress` are for the fit's methods, as in `glm_cmcmc`.
    """
    runtime = Runtime(threads, progress)
    model, record = load_record(path, {name: kind._STATE for name, kind in _FITS.items()})
    try:
        return _FITS[model](record, runtime, trusted)
    except (AssertionError, KeyError, ValueError) as error:
        raise ValueError(f"{path} needs a newer Covey, or is damaged: {error!r}.") from error
