"""From a model to a Stan program with its data, and from the program's draws back to the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from brmspy.model import Model
from brmspy.pilot import make_plan, search_modes
from brmspy.stan.fast import program_for
from brmspy.stan.program import Program
from brmspy.stan.textbook import textbook_program

__all__ = ["Candidates", "Program", "candidates", "translate"]


class Candidates(NamedTuple):
    """One text, with other data for each place where a pilot found what may be a mode."""

    programs: Sequence[Program]
    may_have_modes: bool
    conflicts: Mapping[str, float]
    collapses: Sequence[str] = ()


def translate(model: Model, parameterization: str = "auto") -> Program:
    return textbook_program(model) if parameterization == "plain" else program_for(model, make_plan(model))


def candidates(model: Model, parameterization: str = "auto") -> Candidates:
    if parameterization == "plain":
        return Candidates([textbook_program(model)], False, {})
    search = search_modes(model)
    return Candidates(
        [program_for(model, plan) for plan in search.plans],
        search.may_have_modes,
        search.conflicts,
        search.collapses,
    )
