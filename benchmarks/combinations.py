"""Random combinations of features, each held to a density that is written without brmspy's code.

python -m benchmarks.combinations --count 300      # or --seeds 17 204, to repeat some
"""

import argparse
import re
import time
import traceback
import warnings
from collections import Counter
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from scipy import stats

import brmspy as bp
from benchmarks.combination_models import Combination
from brmspy.backends import FitSettings, get_backend
from brmspy.model import build_model, named_draws, select_draws, specify, take_rows
from brmspy.pilot.estimate import Estimator
from brmspy.posterior import Posterior
from brmspy.stan import translate
from tests.stan import probe

STEP, TOLERANCE = 1e-5, 1e-3
SIMULATED, CHANCE = 200, 1e-7
"""New values for each row, and the chance that right ones fail."""
LIMITS = Path(__file__).parents[1] / "docs" / "limits.md"
REFUSALS = {
    "Residual correlations need responses without cens": "with `cens` or `trunc`, or for",
    "cannot have residual correlations": "[a few families]",
    "makes one density of a whole series": "mixtures, `weights`, `se`, `cens` or `trunc`",
    "needs a model of one response": "with several responses",
    "needs a family with one mean": "with several responses, mixtures",
    "is one number for all rows|needs the gaussian or student family": "(series.md#limits)",
    "need rows that are independent given|A mixture cannot have me": "with mixtures or correlated rows",
    "cannot be one of several responses": "a `cbind()` response beside other responses",
    "cs.. needs one set of thresholds": "`cs()` with `thres(gr =)`",
    "cannot be a slope of a group with|cannot vary by a group with": "together with `cov`, `by` or `mm()`",
    "cannot have both mi|cannot have mi.. or subset": "",
    "ordered by their centred intercepts": "",
}
"""Words of each refusal, and those of docs/limits.md that announce it."""


class Disagreement(AssertionError):
    pass


def require_close(what, found, expected):
    """Where the definition gives no number, as far in a tail, nothing is compared."""
    if np.shape(found) != np.shape(expected):
        raise Disagreement(f"{what} has the shape {np.shape(found)}, not {np.shape(expected)}")
    errors = np.where(np.isfinite(expected), abs(found - expected) / (1 + abs(expected) / 100), 0)
    if not np.all(errors < TOLERANCE):
        at = np.unravel_index(np.argmax(np.nan_to_num(errors, nan=np.inf)), errors.shape)
        raise Disagreement(
            f"{what}{list(map(int, at))} is {np.asarray(found)[at]}, not {np.asarray(expected)[at]}"
        )


def draws_at(program, points):
    draws = probe.draws_at(program, points)
    named = named_draws(program.model, draws)
    # R2D2's shares are gammas over their sum, which has no name.
    for key in (key for key in draws.values if "R2D2_weight" in key):
        named["R2D2_total"] = draws[key].sum(axis=1)
    return draws, named


def point_inside(program, rng):
    """The best of a few near a chain's start, so that the definitions need no care in the tails."""
    engine = get_backend("embedded")
    starts = engine.unconstrain(program.code, program.data, program.initial_values(rng, 4))
    points = starts + rng.normal(size=starts.shape) * np.array([[0.3], [0.3], [0.1], [0.1]])
    densities = engine.evaluate(program.code, program.data, points)
    return points[densities.argmax()], densities.max()


def log_integral(combination, p, names):
    """Over values in which the density is normal, and so Laplace's formula exact."""
    first, second = np.triu_indices(size := len(names))
    unit, scale = np.eye(size), 0.05
    steps = scale * np.vstack([np.zeros(size), unit, unit[first] + unit[second]])
    many = {name: np.repeat(each, len(steps)) for name, each in p.items()}
    logs = combination.log_joint(many | {name: many[name] + steps[:, k] for k, name in enumerate(names)})
    rises, curvature = logs[1 : size + 1] - logs[0], np.zeros((size, size))
    curvature[first, second] = curvature[second, first] = (
        logs[0] + rises[first] + rises[second] - logs[size + 1 :]
    )
    slope = rises + curvature.diagonal() / 2
    distance = slope @ np.linalg.solve(curvature, slope)
    if distance > 3 * size + 30:
        raise Disagreement(f"{names[0]} and the like are not drawn from their conditional posterior")
    return logs[0] + distance / 2 - np.linalg.slogdet(curvature / (2 * np.pi * scale**2))[1] / 2


def log_idle_mass(program, point, is_idle):
    """The integral over coordinates that no parameter depends on, relative to the density at the point."""
    steps = np.eye(len(point))[is_idle]
    logs = get_backend("embedded").evaluate(
        program.code, program.data, np.vstack([point, point + steps, point - steps])
    )
    up, down = np.split(logs[1:] - logs[0], 2)
    return np.sum((up - down) ** 2 / (-8 * (up + down)) + np.log(-2 * np.pi / (up + down)) / 2)


def check_program(combination, program, rng, what):
    """Its log density and gradient at one point. Returns the draw there, or None without such a point."""
    point, found = point_inside(program, rng)
    if not np.isfinite(found):
        return None
    size = len(point)
    points = point + STEP * np.vstack([np.zeros((2, size)), np.eye(size), -np.eye(size)])
    draws, named = draws_at(program, points)
    free = [
        each if isinstance(each, str) else next(n for n in each if n in named) for each in combination.free
    ]
    drawn = [name for name in free if named[name][0] != named[name][1]]
    natural = np.column_stack([named[name] for name in free if name not in drawn])
    slopes = (natural[2 : size + 2] - natural[size + 2 :]) / (2 * STEP)
    is_idle = abs(slopes).max(axis=1) < 1e-9  # As for a constant. Its density is normal.
    if np.sum(~is_idle) != natural.shape[1]:
        raise Disagreement(f"{what} has {np.sum(~is_idle)} parameters, not {natural.shape[1]}")
    p = {name: each[:1] for name, each in named.items()}
    expected = log_integral(combination, p, drawn) if drawn else combination.log_joint(p)[0]
    expected += np.linalg.slogdet(slopes[~is_idle])[1] - log_idle_mass(program, point, is_idle)
    if not np.isfinite(expected):
        return None
    require_close(what, found, expected)
    densities = get_backend("embedded").evaluate(program.code, program.data, points[2:])
    require_close(
        f"{what}'s gradient",
        probe.gradient_at(program, point),
        (densities[:size] - densities[size:]) / (2 * STEP),
    )
    return select_draws(draws, np.zeros(1, int)), p


def as_fit(model, draws):
    settings = FitSettings(chains=1, iter=2 * len(draws), seed=1, backend="embedded")
    statistics = {
        name: np.zeros((1, len(draws))) for name in ("lp__", "divergent__", "treedepth__", "energy__")
    }
    return bp.Fit(
        Posterior(
            model, draws, statistics, settings, settings.for_sampler(len(draws), 0.8), "embedded", "", ""
        )
    )


def check_predictions(combination, fit, p):
    log_lik = combination.log_lik(p)
    require_close("log_lik", fit.log_lik()[0], log_lik)
    # Passed in again, rows are new ones, which matters only where they have latent values or neighbours.
    rows = None if combination.latent or combination.series else np.arange(len(log_lik))[::-3]
    if rows is not None:
        require_close("log_lik of new data", fit.log_lik(combination.frame.iloc[rows])[0], log_lik[rows])
    typical = {name: each * (not name.startswith("r_")) for name, each in p.items()}
    for response in combination.responses:
        for dpar, values in response.parameters(p).items():
            if not dpar.startswith("mu"):
                require_close(dpar, fit.posterior_epred(dpar=dpar, **response.target)[0], values[0])
        if (mean := response.mean(p)) is None:
            continue
        if not combination.series and np.isfinite(alone := response.mean(typical)[0]).all():
            found = fit.posterior_epred(re_formula="NA", **response.target)[0]
            require_close(f"the typical mean of {response.name}", found, alone)
        mean = (mean + 0 * p["lprior"][0])[0]
        require_close(f"the mean of {response.name}", fit.posterior_epred(**response.target)[0], mean)
        if rows is not None:
            new = fit.posterior_epred(combination.frame.iloc[rows], **response.target)[0]
            require_close(f"the mean of new {response.name}", new, mean[rows])


def check_simulation(combination, fit, p, rng):
    """Each new value's place in its row's distribution is uniform."""
    for response in combination.responses:
        if response.families[0] == "cox" or response.y.ndim > 1:
            continue
        y = np.asarray(fit.posterior_predict(**response.target, seed=1), float)
        if (upper := response.cdf(p, y)) is None:
            continue
        lower = (
            response.cdf(p, y - 1)
            if response.is_discrete
            else np.where(np.isin(y, (0, 1)), response.cdf(p, y - 1e-300 - 1e-16 * y), upper)
        )
        places = (lower + rng.random(y.shape) * (upper - lower))[:, response.is_in]
        # The rows of a series are correlated, so they are not pooled.
        for each in [*places.T, *[places.ravel()] * (not combination.series)]:
            if np.isfinite(each).all() and stats.kstest(each, "uniform", method="asymp").pvalue < CHANCE:
                raise Disagreement(f"new values of {response.name} do not follow its distribution")


def default_program(model, integrates):
    """It must be exact under any pilot, so the search for modes, which is slow, is cut short."""
    run = Estimator.run

    def hurried(pilot):
        pilot.most_rounds = 2
        return run(pilot)

    with (
        mock.patch.object(Estimator, "run", hurried),
        mock.patch("brmspy.pilot.plan._Pilots._detours", return_value=()),
        mock.patch("brmspy.pilot.curve_starts.MOST_PEAKS", 1),
        # Small blocks are not worth integrating out, but that path needs checking too.
        mock.patch("brmspy.pilot.plan.pays_to_integrate", return_value=integrates),
    ):
        return translate(model)


def check_saving(fit):
    with TemporaryDirectory() as folder:
        loaded = bp.load(fit.save(Path(folder) / "fit"))
    require_close("log_lik after loading", loaded.log_lik(), fit.log_lik())


def check_fewer_rows(combination, model, rng, integrates):
    """The program of a fold that lacks a whole group and some other rows; or that of the prior alone."""
    if combination.chance(0.3):
        combination.counted[:], what = False, "the program of the prior"
        model = build_model(model.specification.updated(sample_prior="only"), combination.data, check=False)
    else:
        combination.counted = (combination.column("g") != "q") & (rng.random(model.n_rows) < 0.9)
        model, what = take_rows(model, np.flatnonzero(combination.counted)), "the program of a fold"
    return check_program(combination, default_program(model, integrates), rng, what)


def check(seed):
    """What came of one combination. A disagreement, or a refusal that the manual lacks, is raised."""
    try:
        combination = Combination(seed)
        specification = specify(combination.formula, prior=combination.priors, data2=combination.data2)
        model = build_model(specification, combination.data)
    except bp.BrmspyError as error:
        for words, listed in REFUSALS.items():
            if re.search(words, str(error)) and listed in " ".join(LIMITS.read_text().split()):
                return "refused"
        raise
    rng = np.random.default_rng(seed)
    default = default_program(model, integrates=seed % 2)
    checked = [
        check_program(combination, translate(model, "plain"), rng, "the plain program"),
        check_program(combination, default, rng, "the default program"),
    ]
    if found := checked[1] or checked[0]:
        draw, p = found
        check_predictions(combination, fit := as_fit(model, select_draws(draw, np.zeros(4, int))), p)
        check_saving(fit)
        check_simulation(combination, as_fit(model, select_draws(draw, np.zeros(SIMULATED, int))), p, rng)
    if not (combination.latent or combination.series) and combination.chance(0.4):
        checked.append(check_fewer_rows(combination, model, rng, seed % 2))
    return "agreed" if all(checked) else "partly checked"


def outcomes(seeds, tally):
    """Yields once for each that is not refused."""
    for seed in seeds:
        start = time.process_time()
        try:
            outcome = check(seed)
        except Exception as error:
            outcome, place = "failed", traceback.extract_tb(error.__traceback__)[-1]
            print(f"{seed}: {error!r} at {Path(place.filename).name}:{place.lineno}", flush=True)
            if not isinstance(error, bp.BrmspyError):
                print(f"    {Combination(seed).formula}")
        if outcome == "partly checked" or time.process_time() - start > 5:
            print(
                f"{seed}: {outcome} in {time.process_time() - start:.0f} s\n    {Combination(seed).formula}"
            )
        tally[outcome] += 1
        if outcome != "refused":
            yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="combinations that are not refused")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+")
    arguments, tally = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    list(islice(outcomes(arguments.seeds or count(arguments.first), tally), arguments.count))
    print(dict(tally), f"in {time.process_time():.0f} CPU seconds")
    raise SystemExit(tally["failed"] > 0)


if __name__ == "__main__":
    main()
