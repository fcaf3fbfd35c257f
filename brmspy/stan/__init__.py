"""From a model to a Stan program with its data, and from the program's draws back to the model."""

from brmspy.model import Model
from brmspy.stan.fast import fast_program
from brmspy.stan.plain import plain_program
from brmspy.stan.program import Program

__all__ = ["Program", "translate"]


def translate(model: Model, parameterization: str = "auto") -> Program:
    return plain_program(model) if parameterization == "plain" else fast_program(model)
