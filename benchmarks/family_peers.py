"""NumPyro and nutpie on a posterior of `family_posteriors`: one chain, with compiling not timed."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
from measuring import timed


class Run(NamedTuple):
    """`kept` is the share of the gradients, and so of the CPU seconds, that follow the warm-up."""

    sampler: str
    draws: pd.DataFrame
    seconds: float
    kept: float
    divergences: int


def numpyro_runs(posterior, warmup, draws):
    import jax
    import numpyro
    from jax.scipy import special
    from numpyro.infer import NUTS

    numpyro.enable_x64()
    ops = SimpleNamespace(
        **{name: getattr(jax.numpy, name) for name in ("dot", "exp", "expm1", "log")},
        erfc=special.erfc,
        gammaln=special.gammaln,
        sigmoid=special.expit,
    )
    # Past 100 dimensions a dense matrix takes minutes to adapt, and mixes far worse.
    for mass in ("diagonal", "dense")[: 1 + (len(posterior.origin) <= 100)]:

        def run(key, dense=mass == "dense"):
            move = NUTS(potential_fn=lambda z: -posterior.log_density(z, ops), dense_mass=dense)

            def step(state, _):
                state = move.sample(state, (), {})
                return state, (state.z, state.num_steps, state.diverging)

            start = move.init(key, warmup, jax.numpy.zeros(len(posterior.origin)), (), {})
            return jax.lax.scan(step, start, length=warmup + draws)[1]

        key = jax.random.key(1)
        compiled = jax.jit(run).lower(key).compile()
        trace, seconds = timed(lambda: [np.asarray(part) for part in compiled(key)])  # noqa: B023
        points, steps, diverging = (part[warmup:] for part in trace)
        kept = steps.sum() / trace[1].sum()
        yield Run(f"NumPyro ({mass})", posterior.draws(points), seconds, kept, diverging.sum())


def nutpie_runs(posterior, warmup, draws):
    import nutpie
    import pymc
    from pytensor import tensor

    with pymc.Model() as model:
        point = pymc.Flat("point", shape=len(posterior.origin))
        pymc.Potential("density", posterior.log_density(point, tensor))
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": 1, "cores": 1, "seed": 1, "progress_bar": False}
    nutpie.sample(compiled, tune=2, draws=2, **options)  # The first call has imports to pay for.
    options |= {"tune": warmup, "draws": draws, "save_warmup": True}
    for adaptation in ("diag", "low_rank"):
        options["low_rank_modified_mass_matrix"] = adaptation == "low_rank"
        trace, seconds = timed(lambda: nutpie.sample(compiled, **options))
        before, after = (
            int(stats["n_steps"].sum()) for stats in (trace.warmup_sample_stats, trace.sample_stats)
        )
        table = posterior.draws(trace.posterior["point"].to_numpy()[0])
        divergences = int(trace.sample_stats["diverging"].sum())
        yield Run(f"nutpie ({adaptation})", table, seconds, after / (before + after), divergences)


PEERS = {"numpyro": numpyro_runs, "nutpie": nutpie_runs}
