"""Every family's statements on CmdStan, in one program that switches between them on its first parameter."""

import re

import numpy as np
import pytest

from brmspy.backends import get_backend
from brmspy.families import brmsfamily, log_likelihood
from brmspy.stan.likelihood import can_merge_rows
from brmspy.stan.templates import definitions_for
from tests.families.cases import CASES, CELLS, LATENT, observe, typical_values
from tests.families.extremes import EXTREMES
from tests.families.programs import Wrapped, joint_log_likelihood, stand_in, wrap

RESCOR = np.array([[1, 0.5], [0.5, 1]])


def variants():
    """Each family as in a textbook, and weighted, censored, merged and with every parameter predicted.

    Truncation uses the same expressions as censoring, so one family stands for all.
    """
    others = [brmsfamily("cumulative", link) for link in list(LATENT)[1:]]
    for family in [*map(brmsfamily, CASES), *others]:
        plain = wrap(family, observe(family), typical_values(family))
        if re.search(r"_lp[dm]f\(", plain.likelihood.statements):
            yield plain
        values = typical_values(family, [dpar.name for dpar in family.dpars])
        terms = [term for term in ("weights", "cens") if term in family.distribution.terms]
        yield wrap(family, observe(family, terms), values, CELLS if can_merge_rows(plain.model) else None)
    gaussian = brmsfamily("gaussian")
    yield wrap(gaussian, observe(gaussian, ["se", "trunc"]), typical_values(gaussian))
    for family in map(brmsfamily, ["gaussian", "student"]):
        values = [typical_values(family), typical_values(family, ["sigma"])]
        observations = [observe(family), observe(family, y=observe(family).y[::-1])]
        yield Wrapped(
            stand_in([family] * 2, observations, values, True), values, factor=np.linalg.cholesky(RESCOR)
        )
    for case in EXTREMES:
        if case.label in ("gaussian beyond 120", "skew_normal beyond -40", "gamma beyond 900"):
            yield wrap(case.family, case.observations, case.values)


def switching_program(programs):
    """Each program's data are renamed with its number."""
    functions, declarations, branches, data = {}, [], [], {}
    for number, program in enumerate(programs):
        names = re.compile(rf"\b({'|'.join(program.data)})\b")
        functions |= dict.fromkeys(definitions_for(program.likelihood.statements))
        declarations.append(names.sub(rf"\1_v{number}", "int N;\n" + program.likelihood.declarations))
        body = names.sub(rf"\1_v{number}", program.body())
        branches.append(f"if (selector == {number}) {{\n{body}\n}}")
        data |= {f"{name}_v{number}": value for name, value in program.data.items()}
    blocks = {
        "functions": functions,
        "data": declarations,
        "parameters": ["real selector;", f"vector[{max(len(program.point) for program in programs)}] point;"],
        "model": branches,
    }
    code = "".join(f"{name} {{\n" + "\n".join(lines) + "\n}\n" for name, lines in blocks.items())
    return code, data


def numpy_log_likelihood(program):
    responses = program.model.responses
    families, observations = [each.family for each in responses], [each.observations for each in responses]
    if not program.model.residuals.has_independent_responses:
        return joint_log_likelihood(families, observations, program.values, RESCOR).sum()
    return log_likelihood(families[0], observations[0], program.values[0]).sum()


@pytest.mark.cmdstan
def test_every_family_agrees_with_numpy(monkeypatch):
    monkeypatch.setenv("O", "0")  # CmdStan's optimisation level: optimising so long a program takes minutes.
    programs = list(variants())
    code, data = switching_program(programs)
    points = np.zeros((len(programs), 1 + max(len(program.point) for program in programs)))
    for number, program in enumerate(programs):
        points[number, : 1 + len(program.point)] = number, *program.point
    actual = get_backend("cmdstan").evaluate(code, data, points)
    np.testing.assert_allclose(actual, [numpy_log_likelihood(program) for program in programs], rtol=1e-8)
