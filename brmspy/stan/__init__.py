"""From a model to a Stan program with its data, and from the program's draws back to the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from brmspy.model import Model
from brmspy.pilot import make_plan, search_modes
from brmspy.stan.fast import program_for
from brmspy.stan.program import Program
from brmspy.stan.term_blocks import read_as, to_sample
from brmspy.stan.textbook import textbook_program

__all__ = ["Candidates", "Program", "candidates", "translate"]


class Candidates(NamedTuple):
    """One text, with other data for each place where a pilot found what may be a mode."""

    programs: Sequence[Program]
    may_have_modes: bool
    conflicts: Mapping[str, float]
    collapses: Sequence[str] = ()


def translate(model: Model, parameterization: str = "auto") -> Program:
    if parameterization == "plain":
        return textbook_program(model)
    sampled = to_sample(model)
    return read_as(model, program_for(sampled, make_plan(sampled)))


def candidates(model: Model, parameterization: str = "auto") -> Candidates:
    if parameterization == "plain":
        return Candidates([textbook_program(model)], False, {})
    search = search_modes(sampled := to_sample(model))
    return Candidates(
        [read_as(model, program_for(sampled, plan)) for plan in search.plans],
        search.may_have_modes,
        search.conflicts,
        search.collapses,
    )
