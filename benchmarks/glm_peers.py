"""Other samplers, each giving draws as (chains, draws, coefficients) and CPU seconds.

Each runs one chain, which spares it repeated warm-up. Compiling and building the model are not
timed. All have N(0, 100) priors, on centred or orthogonalised predictors where that is faster.
"""

import logging
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import timed

DRAWS = 4000
# nutpie needs minutes for each thousand draws of a model with hundreds of coefficients.
WIDE_NUTPIE_DRAWS = 1000


def nutpie_runs(case):
    import bambi
    import nutpie

    logging.getLogger("bambi").setLevel(logging.ERROR)
    prior = bambi.Prior("Normal", mu=0, sigma=10)
    family = {"binomial": "bernoulli"}.get(case.family.name, case.family.name)
    priors = {"common": prior, "Intercept": prior}
    model = bambi.Model(case.formula, case.data, family, priors, link=case.family.link)
    model.build()
    compiled = nutpie.compile_pymc_model(model.backend.model)
    names = ["Intercept", *case.data.columns.drop("y")]
    draws = DRAWS if case.matrix.shape[1] < 100 else WIDE_NUTPIE_DRAWS
    for adaptation in ("diag", "low_rank"):
        options = {"chains": 1, "cores": 1, "seed": 1, "progress_bar": False}
        options["low_rank_modified_mass_matrix"] = adaptation == "low_rank"
        trace, seconds = timed(
            lambda: nutpie.sample(compiled, draws=draws, **options)  # noqa: B023
        )
        parts = [trace.posterior[name].to_numpy().reshape(1, draws, -1) for name in names]
        yield f"bambi + nutpie ({adaptation})", np.concatenate(parts, axis=2), seconds


def numpyro_runs(case, clock=time.process_time):
    import jax
    import numpyro
    from numpyro import distributions
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    matrix, y = case.matrix, case.data["y"].to_numpy()
    width = matrix.shape[1]
    if "g" in case.data:  # A factor is far quicker by indexing, with a mean for each level.
        codes, dense = np.unique(case.data["g"], return_inverse=True)[1], matrix[:, 1:3]
        form, to_coefficients = "indexed", np.eye(width)[[2, 0, 1, *range(3, width)]]
        to_coefficients[3:, 2] = -1
    else:
        dense, factor = np.linalg.qr(matrix / len(y) ** 0.5)
        form, dense, to_coefficients = "QR", dense * len(y) ** 0.5, np.linalg.inv(factor)

    def model():
        theta = numpyro.sample("theta", distributions.Normal(0, 10).expand([width]))
        eta = jax.numpy.dot(dense, theta[: dense.shape[1]])
        if form == "indexed":
            eta += theta[2:][codes]
        if case.family.name == "binomial":
            numpyro.sample("y", distributions.Bernoulli(logits=eta), obs=y)
        else:
            numpyro.sample("y", distributions.Poisson(jax.numpy.exp(eta)), obs=y)

    for mass in ("diagonal", "dense")[: 1 if width > 100 else 2]:

        def run(key, dense=mass == "dense"):
            move = NUTS(model, dense_mass=dense)
            mcmc = MCMC(move, num_warmup=500, num_samples=DRAWS, progress_bar=False)
            mcmc.run(key)
            return mcmc.get_samples()["theta"]

        key = jax.random.key(1)
        compiled = jax.jit(run).lower(key).compile()
        theta, seconds = timed(lambda: np.asarray(compiled(key)), clock)  # noqa: B023
        yield f"NumPyro ({form}, {mass})", (theta @ to_coefficients.T)[None], seconds


def r_runs(case):
    if not shutil.which("Rscript"):
        return
    for package, label in (("rstanarm", "rstanarm (QR)"), ("MCMCpack", "MCMCpack")):
        with tempfile.TemporaryDirectory() as folder:
            data, out = Path(folder, "data.csv"), Path(folder, "draws.bin")
            case.data.to_csv(data, index=False)
            script = Path(__file__).with_name("glm_peers.R")
            command = ["Rscript", script, package, case.family.name, data, out]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            if out.exists():
                seconds, width = (numbers := np.fromfile(out))[:2]
                yield label, numbers[2:].reshape(1, -1, int(width)), seconds


PEERS = {"nutpie": nutpie_runs, "numpyro": numpyro_runs, "r": r_runs}
