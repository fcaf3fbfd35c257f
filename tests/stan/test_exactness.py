"""Every program's density is the model's, whatever the pilot says: constants and Jacobians included."""

import re
from dataclasses import replace

import numpy as np
import pytest

from brmspy.backends import get_backend
from brmspy.parameters.neighbours import MarkovField
from brmspy.pilot import make_plan
from brmspy.pilot.coordinates import scaling_block
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.stan.natural_density import log_joint, natural_vector, of_terms
from tests.stan.probe import dimension, draws_at, gradient_at
from tests.stan.structures import STRUCTURES, structure

STEP = 1e-5


def misled(plan, rng):
    """The plan with wrong numbers throughout, and with the swept directions whitened under the priors."""

    def wrong(array):
        return array * rng.uniform(0.7, 1.4, np.shape(array))

    def wrong_block(block, of_model):
        is_constant = [[sd.prior.is_constant] for sd in of_model.sds]
        scales = wrong(np.ones(block.information.shape[:2]))
        return replace(
            block,
            information=block.information * scales[:, :, None] * scales[:, None, :],
            score=block.score + wrong(np.ones(block.score.shape)),
            coupling=None if block.coupling is None else wrong(block.coupling),
            parents={i: replace(each, coupling=wrong(each.coupling)) for i, each in block.parents.items()},
            noise_variance=wrong(block.noise_variance + 0.1 * np.eye(1, block.noise_variance.shape[1])),
            sweep=replace(block.sweep, absorption=wrong(block.sweep.absorption)),
            sd_maps=np.where(is_constant, block.sd_maps, wrong(block.sd_maps) + [0, 0, 0.2]),
            pair_map=wrong(block.pair_map + 0.1),
        )

    chosen = plan.coordinates
    blocks = tuple(map(wrong_block, chosen.blocks, plan.model.blocks))
    smooths = tuple(
        replace(s, information=wrong(s.information), score=wrong(s.score)) for s in chosen.penalised
    )
    changes = {"centre": wrong(chosen.centre), "prior_precision": wrong(np.ones(len(chosen.centre)))}
    changes["scaled"] = tuple(
        replace(
            s,
            information=s.information * wrong(1.0),
            **{name: wrong(getattr(s, name)) for name in ("score", "coupling", "effect", "noise")},
        )
        for s in chosen.scaled
    )
    changes["centre"][chosen.held] = chosen.centre[chosen.held]  # The constants' own values.
    changes["far"] = replace(chosen.far, softness=wrong(20 * chosen.far.softness))
    if plan.model.blocks:
        # A constant's coordinate has to stay standard normal, so only the coefficients' are scaled.
        is_linear = ~chosen.root[plan.population.n_linear :].any(axis=0)
        weights = np.outer(0.2 * is_linear, np.ones(len(plan.model.blocks[scaling_block(plan.model)].coefs)))
        changes["population_variance"] = np.column_stack([1 - 0.5 * is_linear, wrong(weights)])
    scales = {i: wrong(np.ones(len(block.levels))) for i, block in enumerate(plan.model.blocks)}
    return replace(
        plan, level_scales=scales, coordinates=replace(chosen, blocks=blocks, penalised=smooths, **changes)
    )


def programs(name, balanced):
    model = structure(name, balanced)
    yield translate(model)
    yield program_for(model, misled(make_plan(model), np.random.default_rng(2)))
    if balanced:
        yield translate(model, "plain")


def volume_and_idle(model, slopes, point):
    """A field's constraints each leave one more direction that moves nothing."""
    count = sum(each.neighbours.constraints.shape[1] for each in of_terms(model, MarkovField))
    if not count:
        return np.linalg.slogdet(slopes)[1], []
    directions, sizes, _ = np.linalg.svd(slopes)
    return np.log(sizes[:-count]).sum(), point @ directions[:, -count:]


def density_error(program, seed, natural_vector=natural_vector, log_joint=log_joint):
    """The two functions take the model and its draws."""
    size = dimension(program)
    point = np.random.default_rng(seed).normal(0, 0.7, size)
    draws = draws_at(program, point + STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))
    natural = natural_vector(program.model, draws)
    slopes = (natural[1 : size + 1] - natural[size + 1 :]) / (2 * STEP)
    # A constant's coordinate moves nothing, and is standard normal.
    is_idle = np.abs(slopes).max(axis=1) < 1e-9
    log_volume, idle = volume_and_idle(program.model, slopes[~is_idle], point[~is_idle])
    expected = log_joint(program.model, draws) + log_volume
    expected -= np.sum(np.r_[point[is_idle], idle] ** 2 + np.log(2 * np.pi)) / 2
    return get_backend("embedded").evaluate(program.code, program.data, point[None])[0] - expected


def assert_gradient_is_the_slope(program):
    size = dimension(program)
    point, steps = np.random.default_rng(3).normal(0, 0.5, size), STEP * np.eye(size)
    values = get_backend("embedded").evaluate(
        program.code, program.data, np.vstack([point + steps, point - steps])
    )
    slopes = (values[:size] - values[size:]) / (2 * STEP)
    np.testing.assert_allclose(gradient_at(program, point), slopes, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("balanced", [True, False], ids=["balanced", "unbalanced"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_density_is_scipys_times_the_jacobian(name, balanced):
    errors = [density_error(program, seed) for seed, program in enumerate(programs(name, balanced))]
    np.testing.assert_allclose(errors, 0, atol=1e-4)


@pytest.mark.parametrize(
    "term",
    [
        "log_jacobian -= sum(log(C[b, b]));",
        "log_jacobian += log_swept_determinant(C[b, b], basis, n_swept[b]);",
        "log_jacobian += last(correlations_1);",
        "log_jacobian += sum(log(width));",
        "log_jacobian += sum(unbounded_sds);",
        "target += log_prior_effects;",
    ],
)
def test_the_check_notices_a_missing_term(term):
    program = list(programs("crossed and correlated", balanced=False))[1]
    assert term in program.code
    assert abs(density_error(replace(program, code=program.code.replace(term, "{}")), 0)) > 0.01


@pytest.mark.parametrize("balanced", [True, False], ids=["balanced", "unbalanced"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_embedded_gradient_is_the_densitys_slope(name, balanced):
    for program in programs(name, balanced):
        assert_gradient_is_the_slope(program)


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
def test_no_label_size_or_prior_number_enters_the_text(parameterization):
    code = translate(structure("tight priors"), parameterization).code
    statements = re.sub(r"//.*", "", code)
    assert not re.search(r"\b(rt|fb|144|0\.05)\b", statements)


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_only_the_model_block_adds_to_the_density(name, parameterization):
    """Stan has deprecated the `_lp` calls that would do so in `transformed parameters`."""
    before, _ = translate(structure(name), parameterization).code.split("\nmodel {")
    assert "target" not in before and "_lp(" not in before


def test_correlations_slopes_and_balance_are_data():
    names = ["crossed and correlated", "uncorrelated", "partly correlated", "many levels"]
    assert (
        len({translate(structure(name, balanced)).code for name in names for balanced in (True, False)}) == 1
    )
