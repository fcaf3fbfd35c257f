"""Which group effects a prediction uses."""

from __future__ import annotations

from typing import Any

import numpy as np

from brmspy.arrays import BoolArray
from brmspy.design.naming import listing
from brmspy.errors import BrmspyError
from brmspy.formula import Bar, parse_formula
from brmspy.model import Model


def included_columns(model: Model, re_formula: Any) -> list[BoolArray]:
    """A mask for each block: every column for None, none for NA or `~0`, else the terms that are named."""
    if re_formula is None:
        return [np.ones(len(block.coefs), dtype=bool) for block in model.blocks]
    chosen: set[tuple[str, str]] = set()
    text = str(re_formula).strip()
    if text.lower() not in ("na", "nan", "<na>", "false"):
        formula = parse_formula(text if "~" in text else f"~ {text}")
        if formula.population.terms:
            raise BrmspyError(
                f're_formula takes group terms, as in "~ (1 | subj)", or "NA" for none, not {text!r}.'
            )
        for bar in formula.groups:
            chosen |= _named_by(model, bar)
    return [np.array([(block.group, coef) in chosen for coef in block.coefs]) for block in model.blocks]


def _named_by(model: Model, bar: Bar) -> set[tuple[str, str]]:
    columns = [
        (coef, frozenset(source.variables))
        for term in model.predictors[0].design.groups
        if term.group == bar.group
        for coef, source in zip(term.coefs, term.sources, strict=True)
    ]
    wanted = {frozenset(map(str, term)) for term in (*bar.terms.terms, *[()] * bar.terms.intercept)}
    if not wanted <= {variables for _, variables in columns}:
        own = model.specification.responses[0].formulas["mu"].groups
        raise BrmspyError(
            f"re_formula's {bar} is not part of the model, which has {listing(own) or 'no group terms'}."
        )
    return {(bar.group, coef) for coef, variables in columns if variables in wanted}
