"""What a back end provides, and the choice of one."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from covey.backends.cpu import CpuLikelihood
from covey.backends.cuda import CudaLikelihood, NoGpuError, usable_cupy
from covey.backends.normaliser import Normalised
from covey.backends.wide import LEAST_WIDTH, WideLikelihood
from covey.compiled.rows import PackedRows
from covey.errors import check_choice
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers

# In multiplications for one pass: about two CPU seconds of sampling, which is roughly what starting
# CUDA and compiling should take. It is an estimate, not a measurement on a GPU.
LEAST_GPU_COST = 5e6
# The GPU reads a design with its zeros, which stops paying at about this many for each other cell.
_MOST_ZEROS = 20
_AGREEMENT = 1e-7


class Likelihood(Protocol):
    """The log likelihood at a scale parameter of 1, up to a constant, for many particles at once.

    Coefficients are (particles, p), followed by any extras that the rows take. `cost` is about the
    multiplications that one particle takes.
    """

    name: str
    cost: float

    def values(self, coefficients: np.ndarray) -> np.ndarray: ...

    def values_and_gradients(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


def check_backend(backend: str) -> None:
    """Before any work is done, so that a missing GPU is reported at once."""
    if check_choice("backend", backend, ("auto", "cpu", "cuda")) == "cuda":
        with _explained():
            usable_cupy()


def cpu_likelihood(design: DesignMatrix, rows: PackedRows, workers: Workers) -> Likelihood:
    if design.is_dense and design.width >= LEAST_WIDTH:
        return with_normaliser(WideLikelihood(design.dense, rows, workers), rows)
    return with_normaliser(CpuLikelihood(design, rows, workers), rows)


def with_normaliser(
    of_rows: Likelihood, rows: PackedRows, within: tuple[np.ndarray, np.ndarray] | None = None
) -> Likelihood:
    """It may be wanted only `within` some reaches of some extras, which can make it cheaper."""
    return of_rows if rows.normaliser is None else Normalised(of_rows, rows.normaliser, within)


def choose_likelihood(
    design: DesignMatrix,
    on_cpu: Likelihood,
    rows: PackedRows,
    backend: str,
    full_passes: bool,
    workers: Workers,
) -> Likelihood:
    """`full_passes` says whether sampling is expected to read every row for every proposal."""
    if backend == "cuda":
        with _explained():
            chosen, reason = _on_gpu(design, rows, on_cpu), "as asked"
    elif backend == "cpu":
        chosen, reason = on_cpu, "as asked"
    elif not full_passes or on_cpu.cost < max(
        LEAST_GPU_COST, len(design) * design.width / _MOST_ZEROS
    ):
        chosen, reason = on_cpu, "since the work would not repay a GPU"
    else:
        try:
            chosen, reason = _on_gpu(design, rows, on_cpu), "since the work repays it"
        except NoGpuError as error:
            chosen, reason = on_cpu, f"since {error}"
    workers.progress.say(f"Back end: {chosen.name}, {reason}.")
    return chosen


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except NoGpuError as error:
        raise ValueError(f"backend='cuda' cannot run: {error}. Or use backend='cpu'.") from error


def _on_gpu(design: DesignMatrix, rows: PackedRows, on_cpu: Likelihood) -> Likelihood:
    """Checked by one batch on both, at coefficients that keep the linear predictor moderate."""
    sizes = design.largest() * design.width
    sizes = np.append(sizes, np.ones(rows.extras))
    trial = np.random.default_rng(0).uniform(0.1, 1, (16, len(sizes))) / np.where(sizes, sizes, 1)
    try:
        on_gpu = with_normaliser(CudaLikelihood(design, rows), rows)
        found = on_gpu.values(trial), *on_gpu.values_and_gradients(trial)
    except NoGpuError:
        raise
    except Exception as error:  # CuPy's compile, driver and library errors share no base class.
        raise NoGpuError(f"the GPU failed to start ({error})") from error
    values, gradients = on_cpu.values_and_gradients(trial)
    for ours, theirs in zip(found, (values, values, gradients), strict=True):
        if not (np.abs(ours - theirs) <= _AGREEMENT * np.abs(theirs).max()).all():
            raise NoGpuError("the GPU's likelihood does not match the CPU's")
    return on_gpu
