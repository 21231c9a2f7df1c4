"""`kmr`: least bulk ESS per CPU second over beta, sigma2_h, phi and h, on one core."""

import argparse
import resource
import statistics

import numpy as np
import pandas as pd
from measuring import draws_of, least_ess, machine, timed, use_one_core

import covey

FORMULA = "cbind(obese, healthy) ~ poverty + urban"


def load(rows, outcome):
    schools = covey.datasets.schools(rows, seed=1)
    data = schools.data
    if outcome == "binary":
        obese = 1 * (
            np.random.default_rng(1).random(rows) < data.obese / (data.obese + data.healthy)
        )
        data = data.assign(obese=obese, healthy=1 - obese)
    return data, schools.Z


def covey_run(data, z, ess, seed):
    options = {"prior_var": 10, "ess": ess, "seed": seed, "threads": 1, "progress": False}
    fit, seconds = timed(lambda: covey.kmr(FORMULA, data, z, **options))
    parameters = draws_of(fit)
    h = fit.h.reshape(-1, len(parameters), len(data)).swapaxes(0, 1)
    return fit, least_ess(np.concatenate([parameters, h], axis=2)), seconds


def numpyro_run(data, z, fit):
    """NUTS on the non-centred model, with the same priors. Compiling is not timed."""
    import jax
    import numpyro
    from numpyro import distributions, infer
    from scipy.spatial.distance import cdist

    numpyro.enable_x64()
    jnp, prior, squares = jax.numpy, fit._record.state.prior, cdist(z, z, "sqeuclidean")
    x = np.column_stack([np.ones(len(z)), data.poverty, data.urban])

    def model():
        beta = numpyro.sample("beta", distributions.Normal(0, 10**0.5).expand([3]))
        variance = numpyro.sample("sigma2_h", distributions.InverseGamma(2.0, 1.0))
        phi = numpyro.sample("phi", distributions.Uniform(prior.phi_lower, prior.phi_upper))
        noise = numpyro.sample("noise", distributions.Normal().expand([len(z)]))
        root = jnp.linalg.cholesky(jnp.exp(-squares / phi**2) + 1e-9 * jnp.eye(len(z)))
        h = numpyro.deterministic("h", jnp.sqrt(variance) * root @ noise)
        trials, eta = (data.obese + data.healthy).to_numpy(), x @ beta + h
        if mean := prior.nugget_sd_mean:
            sd = numpyro.sample("nugget_sd", distributions.Exponential(1 / mean))
            eta += sd * numpyro.sample("own", distributions.Normal().expand([len(z)]))
        numpyro.sample("y", distributions.Binomial(trials, logits=eta), obs=data.obese.to_numpy())

    def run(key):
        mcmc = infer.MCMC(infer.NUTS(model), num_warmup=400, num_samples=800, progress_bar=False)
        mcmc.run(key)
        return jnp.column_stack(
            [mcmc.get_samples()[name] for name in ("beta", "sigma2_h", "phi", "h")]
        )

    compiled = jax.jit(run).lower(jax.random.key(1)).compile()
    draws, seconds = timed(lambda: np.asarray(compiled(jax.random.key(1))))
    summary = fit.summary()[:5]
    gap = np.abs(draws[:, :5].mean(axis=0) - summary["mean"]) / summary["sd"]
    return least_ess(draws[None]) / seconds, gap.max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 300, 1000])
    parser.add_argument("--ess", type=int, default=1000)
    parser.add_argument("--numpyro", action="store_true", help="run it too, up to 100 rows")
    arguments = parser.parse_args()
    use_one_core()
    print(machine())
    covey_run(*load(30, "counts"), 100, 0)
    rows = []
    for size in arguments.sizes:
        for outcome in ("counts", "binary"):
            data, z = load(size, outcome)
            runs = [
                covey_run(data, z, arguments.ess, seed) for seed in range(3 if size < 1000 else 1)
            ]
            rate = statistics.median(ess / seconds for _, ess, seconds in runs)
            fit, _, seconds = runs[0]
            row = {
                "n": size,
                "outcome": outcome,
                "move": fit.move,
                "seconds": seconds,
                "ESS/s": rate,
            }
            row["peak MB so far"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            if arguments.numpyro and size <= 100:
                row["NumPyro ESS/s"], row["gap (sd)"] = numpyro_run(data, z, fit)
                row["lead"] = rate / row["NumPyro ESS/s"]
            rows.append(row)
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
