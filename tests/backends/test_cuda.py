"""The CUDA back end. Each test runs on the host, through `host_cupy`, and again on a GPU if any."""

import shutil
import sys
from dataclasses import replace

import host_cupy
import numpy as np
import pytest
from kinds import every_kind, outcome_of, reach, with_extras
from normal_target import assert_standard_normal, normal, values
from simulated import example

import covey
from covey.backends import cuda, dispatch
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers


@pytest.fixture
def host(monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler to run the CUDA source on the host")
    monkeypatch.setitem(sys.modules, "cupy", host_cupy)
    monkeypatch.setattr(host_cupy, "uploads", [])
    return host_cupy


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    if request.param == "host":
        return request.getfixturevalue("host")
    try:
        return cuda.usable_cupy()
    except cuda.NoGpuError as error:
        pytest.skip(f"needs a GPU: {error}")


def compiles(source):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is published for Linux only")
    program = nvrtc.nvrtcCreateProgram(source.encode(), b"glm.cu", 0, [], [])[1]
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_90"])
    return int(status) == 0 and nvrtc.nvrtcGetCUBINSize(program)[1] > 0


def source_of(family, counts, width):
    outcome = outcome_of(family, counts, 2, np.random.default_rng(0))
    return cuda.source_for(outcome.packed(), width)


@every_kind
def test_the_source_compiles_for_sm_90(family, counts):
    assert compiles(source_of(family, counts, 3))


def test_the_widest_fused_source_compiles():
    assert compiles(source_of(covey.binomial("probit"), True, cuda.MOST_FUSED_WIDTH))
    assert compiles(source_of(covey.negative_binomial(), False, cuda.MOST_FUSED_WIDTH))


def test_a_typo_does_not_compile():
    assert not compiles(source_of(covey.gamma(), False, 3).replace("row.slope", "row.slop"))


def compare(outcome, design, coefficients, form=DesignMatrix.of):
    rows, design = replace(outcome.packed(), normaliser=None), form(design)
    on_cpu = dispatch.cpu_likelihood(design, rows, Workers())
    on_gpu, coefficients = cuda.CudaLikelihood(design, rows), with_extras(outcome, coefficients)
    wanted = on_cpu.values_and_gradients(coefficients)
    found = on_gpu.values(coefficients), *on_gpu.values_and_gradients(coefficients)
    for ours, theirs in zip(found, (wanted[0], *wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def problem(family, counts, rows, width, particles):
    rng = np.random.default_rng(1)
    design = rng.uniform(0.2, 1, (rows, width)) / width
    return outcome_of(family, counts, rows, rng), design, rng.uniform(1, 3, (particles, width))


@every_kind
def test_awkward_sizes_match_the_cpu(cupy, family, counts, monkeypatch):
    monkeypatch.setattr(cuda, "_PREDICTORS_PER_PRODUCT", 5000)
    for shape in [(1, 1, 1), (33, 7, 129), (70_001, 7, 3), (5, 7, 1030), (101, 53, 130)]:
        compare(*problem(family, counts, *shape))


@every_kind
def test_weighted_rows_match_the_cpu(cupy, family, counts, monkeypatch):
    monkeypatch.setattr(cuda, "_PREDICTORS_PER_PRODUCT", 500)
    for shape in [(101, 7, 9), (101, 53, 9)]:
        outcome, *rest = problem(family, counts, *shape)
        compare(replace(outcome, weights=1.0 + np.arange(101) % 7, leftover=-3.5), *rest)


def test_a_design_of_codes_goes_up_in_blocks(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "_CELLS_PER_UPLOAD", 53 * 70)
    outcome, design, coefficients = problem(covey.poisson(), False, 300, 53, 9)
    design[:, 2:] *= np.arange(300)[:, None] % 51 == np.arange(51)
    assert not DesignMatrix.of(design.copy()).compressed().is_dense
    compare(outcome, design, coefficients, lambda whole: DesignMatrix.of(whole).compressed())


@pytest.mark.parametrize("line", ["row.value *=", "row.slope *=", "row.extra_slopes[extra] *="])
def test_a_forgotten_weight_is_caught(host, line, monkeypatch):
    source = source_of(covey.negative_binomial(), False, 2)
    assert line in source
    monkeypatch.setattr(cuda, "source_for", lambda *_: source.replace(line, "(void)"))
    outcome, *rest = problem(covey.negative_binomial(), False, 60, 2, 5)
    compare(outcome, *rest)
    with pytest.raises(AssertionError):
        compare(replace(outcome, weights=np.full(60, 2.0)), *rest)


@every_kind
def test_far_tails_match_the_cpu(cupy, family, counts):
    sizes = np.geomspace(1e-6, reach(family), 100)
    rng = np.random.default_rng(2)
    for _ in range(6):
        compare(outcome_of(family, counts, 1, rng), np.ones((1, 1)), np.r_[sizes, -sizes][:, None])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("at < (chunk + 1) * chunk_rows", "at <= (chunk + 1) * chunk_rows"),
        ("(count - at_least_one) - excess", "count - excess"),
        ("(chunk * SIZE + column)", "(column * 2 + chunk)"),
    ],
)
def test_a_bug_planted_in_the_source_is_caught(host, right, wrong, monkeypatch):
    source = source_of(covey.poisson(), False, 2)
    assert right in source
    monkeypatch.setattr(cuda, "source_for", lambda *_: source.replace(right, wrong))
    with pytest.raises(AssertionError):
        compare(*problem(covey.poisson(), False, 60, 2, 5))
    with pytest.raises(ValueError, match="does not match the CPU's"):
        covey.glm_cmcmc("y ~ x", example(covey.poisson(), 60), "poisson", backend="cuda")


@pytest.mark.parametrize(
    ("family", "move"),
    [
        ("binomial", "independence"),
        *((name, "hmc") for name in ("gamma", "negative_binomial", "student_t", "beta", "ordinal")),
    ],
)
def test_a_fit_matches_the_cpus(cupy, family, move):
    data = example(getattr(covey, family)(), 300)
    on_gpu, on_cpu = (
        covey.glm_cmcmc("y ~ x", data, family, move=move, backend=backend, seed=1)
        for backend in ("cuda", "cpu")
    )
    assert (on_gpu.backend, on_cpu.backend) == ("cuda", "cpu")
    assert (
        (on_gpu.coef() - on_cpu.coef()).abs() < 0.1 * on_cpu.summary()["sd"][on_cpu.coef().index]
    ).all()


def test_auto_takes_the_gpu_only_where_it_pays_and_fits(host, monkeypatch, capsys):
    data = example(covey.poisson(), 600)

    def choice(move, data=data, **options):
        covey.glm_cmcmc("y ~ x", data, "poisson", move=move, verbose=True, seed=1, **options)
        return capsys.readouterr().out

    assert "cpu, since the work would not repay" in choice("hmc")
    monkeypatch.setattr(dispatch, "LEAST_GPU_COST", 0)
    thinned = choice("auto", example(covey.poisson(), 20_000))
    assert "cpu, since the work would not repay" in thinned
    assert "Move: thinning" in thinned
    assert "cuda, since the work repays it" in choice("hmc")
    assert host.uploads.count((600, 2)) == 1
    monkeypatch.setattr(host, "free_bytes", 10**8)
    assert "cpu, since the data need 0.9 GB" in choice("hmc")
    with pytest.raises(ValueError, match=r"the GPU has 0\.1 GB free"):
        choice("hmc", backend="cuda")


@pytest.mark.parametrize("call", ["asarray", "RawModule", "get_default_memory_pool"])
def test_auto_falls_back_if_the_gpu_fails_to_start(host, call, monkeypatch, capsys):
    def fail(*arguments, **options):
        raise RuntimeError("cudaErrorDevicesUnavailable")

    def fitted(backend):
        data, options = example(covey.poisson(), 60), {"move": "hmc", "ess": 200, "seed": 1}
        return covey.glm_cmcmc("y ~ x", data, "poisson", backend=backend, verbose=True, **options)

    monkeypatch.setattr(dispatch, "LEAST_GPU_COST", 0)
    monkeypatch.setattr(host, call, fail)
    assert fitted("auto").draws.equals(fitted("cpu").draws)
    assert "cpu, since the GPU failed to start (cudaErrorDevices" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"cudaErrorDevicesUnavailable.*backend='cpu'"):
        fitted("cuda")


def test_what_is_missing_is_named(host, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(host.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(ValueError, match="no NVIDIA driver or GPU"):
        covey.cmcmc(normal, [0], backend="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ValueError, match=r"install covey\[cuda12\]"):
        covey.glm_cmcmc("y ~ 1", {"y": [1, 2]}, backend="cuda")


@pytest.mark.parametrize("move", ["independence", "hmc", "random_walk"])
def test_a_users_function_gets_device_arrays(cupy, move):
    def density(points):
        assert isinstance(points, type(cupy.zeros(1)))
        return normal(points)

    fit = covey.cmcmc(density, [1, 2], gradient=lambda x: -x, move=move, backend="cuda", seed=1)
    assert (fit.backend, fit.move) == ("cuda", move)
    assert_standard_normal(values(fit))


def test_particles_stay_on_the_device_between_steps(host, monkeypatch):
    def copies(iterations):
        monkeypatch.setattr(host, "downloads", [])
        covey.inca(
            normal, [1, 2], it=iterations, covit=100, move="random_walk", backend="cuda", seed=1
        )
        return len(host.downloads)

    assert copies(1400) - copies(400) == 10
