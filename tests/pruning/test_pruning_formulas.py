"""Any structure, written as formulas and built again, has exactly its columns and correlations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brmspy as bp
from brmspy.pruning.elimination import SearchPath
from brmspy.pruning.structure import FormulaWriter, Structure
from tests.pruning.studies import crossed, group_parameters, model_of

DATA = crossed().assign(z=lambda data: data.y**2, g=lambda data: np.where(data.b > 0, "hi", "lo"))
DATA["odd name"] = DATA.x**2
MODELS = {
    "treatment": ("y ~ f * g + (f * g | subj) + (x | item)", {}),
    "sum": ("y ~ g * f + x + (f * g + x:f | subj)", {"contrasts": {"f": "sum", "g": "sum"}}),
    "cell means": ("y ~ f + (0 + f | subj) + (0 + f:x | item)", {}),
    "transforms": ("y ~ poly(x, 2) + (poly(x, 2) + `odd name` | subj/g)", {}),
    "student": ("y ~ x + (x | gr(subj, dist = 'student')) + (0 + a + b | subj)", {}),
    "linked": (bp.bf("y ~ x + (x |p| subj) + (1 | item)", "sigma ~ a + (a |p| subj)"), {}),
    "two ids": (bp.bf("mvbind(y, z) ~ x + (x |p| subj) + (x |p2| item)", rescor=True), {}),
    "categorical": ("f ~ x + (x | subj)", {"family": "categorical"}),
    "linked categories": ("f ~ x + (x |p| subj) + (1 | item)", {"family": "categorical"}),
}


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(random=st.randoms(use_true_random=False))
def test_a_written_structure_has_the_same_columns(name, random):
    formula, options = MODELS[name]
    model = model_of(formula, DATA, **options)
    structure, sds, pairs = Structure.of(model).uncorrelated(), {}, set()
    for position, (block, sets) in enumerate(zip(model.blocks, Structure.of(model).blocks, strict=True)):
        for members in sets:
            places = {k: random.randrange(4) for k in members}
            structure = structure.without(position, [k for k in members if not places[k]])
            for place in (1, 2, 3):
                together = [k for k in members if places[k] == place]
                structure = structure.joined(position, together)
                sds |= {block.sds[k].name: block.matrix[:, k] for k in together}
                names = [block.sds[k].name for k in together]
                pairs |= {frozenset((i, j)) for i in names for j in names if i != j}
    written = FormulaWriter(model).build(structure)
    for built in (written, model_of(written.specification.formula, DATA, **options)):
        assert group_parameters(built) == (sds.keys(), pairs)
        for block in built.blocks:
            np.testing.assert_array_equal(block.matrix.T, [sds[sd.name] for sd in block.sds])
        for old, new in zip(model.predictors, built.predictors, strict=True):
            assert old.coefficients == new.coefficients
            np.testing.assert_array_equal(old.design.matrix, new.design.matrix)


@pytest.mark.parametrize(
    ("keep", "protected"),
    [("1 | subj", {"1 | subj", "sigma ~ 1 | subj"}), ("sigma ~ 1 | subj", {"sigma ~ 1 | subj"})],
)
def test_keep_applies_to_every_formula_unless_it_names_one(keep, protected):
    trail = SearchPath(model_of(MODELS["linked"][0], DATA), (keep,))
    assert {term.label for term in trail.protection.terms} == protected
