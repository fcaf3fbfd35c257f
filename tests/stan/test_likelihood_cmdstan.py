"""Every family's statements on CmdStan, in one program that switches between them on its first parameter."""

import re

import numpy as np
import pytest

from brmspy.backends import get_backend
from brmspy.families import DISTRIBUTIONS, brmsfamily, joint_log_likelihood, log_likelihood
from brmspy.stan.likelihood import can_merge_rows
from tests.families.cases import CELLS, LATENT, observe, term_sets, typical_values
from tests.families.extremes import EXTREMES
from tests.families.programs import Wrapped, stand_in, wrap

RESCOR = np.array([[1, 0.5], [0.5, 1]])


def variants():
    """Each family as in a textbook, and with every term, every parameter predicted and its rows merged."""
    others = [brmsfamily(name, link) for name in ("bernoulli", "cumulative") for link in list(LATENT)[1:]]
    for family in [*map(brmsfamily, DISTRIBUTIONS), *others]:
        textbook = wrap(family, observe(family), typical_values(family))
        yield textbook
        values = typical_values(family, [dpar.name for dpar in family.dpars])
        cells = CELLS if can_merge_rows(textbook.model) else None
        terms = [term for term in term_sets(family.name)[-1] if cells is None or term != "se"]
        yield wrap(family, observe(family, terms), values, cells)
    for family in map(brmsfamily, ["gaussian", "student"]):
        values = [typical_values(family), typical_values(family, ["sigma"])]
        observations = [observe(family), observe(family, y=observe(family).y[::-1])]
        yield Wrapped(
            stand_in([family] * 2, observations, values, True), values, factor=np.linalg.cholesky(RESCOR)
        )
    for case in EXTREMES:
        if " beyond " in case.label and case.family.name in ("gaussian", "student", "skew_normal", "gamma"):
            yield wrap(case.family, case.observations, case.values)


def switching_program(programs):
    """Each program's data are renamed with its number."""
    functions, declarations, branches, data = {}, [], [], {}
    for number, program in enumerate(programs):
        names = re.compile(rf"\b({'|'.join(program.data)})\b")
        functions |= dict.fromkeys(program.likelihood.functions.split("\n\n"))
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
    if program.model.rescor:
        return joint_log_likelihood(families, observations, program.values, RESCOR).sum()
    return log_likelihood(families[0], observations[0], program.values[0]).sum()


@pytest.mark.cmdstan
def test_every_family_agrees_with_numpy():
    programs = list(variants())
    code, data = switching_program(programs)
    points = np.zeros((len(programs), 1 + max(len(program.point) for program in programs)))
    for number, program in enumerate(programs):
        points[number, : 1 + len(program.point)] = number, *program.point
    actual = get_backend("cmdstan").evaluate(code, data, points)
    np.testing.assert_allclose(actual, [numpy_log_likelihood(program) for program in programs], rtol=1e-8)
