"""brms's classes of parameters, and how each scalar is named and shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from brmspy.arrays import FloatArray


class Section(NamedTuple):
    """A table of the summary. Tables are printed in the order of their places."""

    place: int
    attribute: str
    title: str


AUTOCOR = Section(15, "cor_pars", "Correlation Structures")
GROUP_LEVEL = Section(20, "random", "Multilevel Hyperparameters")
COEFFICIENTS = Section(30, "fixed", "Regression Coefficients")
FAMILY = Section(50, "spec_pars", "Further Distributional Parameters")
LATENT_PREDICTORS = Section(55, "me", "True Values of Noisy Predictors")
RESIDUAL = Section(60, "rescor", "Residual Correlations")


class ParameterClass(NamedTuple):
    name: str
    place: int
    """Among the columns of the draws, in brms's order."""
    section: Section | None = None
    """None for what the summary leaves out."""
    noun: str = ""
    """What a report calls those that share a prior, such as `coefficient(s)`."""
    caption: str = ""
    """Of their panel in a plot, if not the name."""


B = ParameterClass("b", 10, COEFFICIENTS, "coefficient(s)")
BSP = B._replace(name="bsp", place=12)
BCS = ParameterClass("bcs", 12, COEFFICIENTS, B.noun)
SD = ParameterClass("sd", 20, GROUP_LEVEL, "group-level SD(s)", "Group-level SDs")
COR = ParameterClass("cor", 21, GROUP_LEVEL, caption="Correlations")
CENTRED = ParameterClass("Intercept", 60)
RESCOR = ParameterClass("rescor", 61, RESIDUAL, caption="Correlations")
DELTA = ParameterClass("delta", 62, FAMILY)
LNCOR = ParameterClass("lncor", 63, FAMILY, caption="Correlations")
R = ParameterClass("r", 80)
LPRIOR = ParameterClass("lprior", 99)
GROUP_SHAPE_PLACE, FAMILY_PLACE = 22, 40


class Owner(NamedTuple):
    """The predictor that a parameter belongs to."""

    prefix: str = ""
    dpar: str = ""
    resp: str = ""

    @property
    def suffix(self) -> str:
        """`sigma_y1_` as it ends a name: `_sigma_y1`."""
        return f"_{self.prefix[:-1]}" if self.prefix else ""

    def centred(self, index: str = "") -> Entry:
        """An intercept, or a threshold, where its prior applies."""
        stem = f"Intercept{self.suffix}"
        return Entry(stem + index, CENTRED, stem + index, stem, "", f"Intercept{index}", self.dpar, self.resp)

    def entry(self, kind: ParameterClass, coef: str, label: str = "", stem: str = "") -> Entry:
        """Named `class_prefix_coef`, as most of brms's parameters are."""
        name, stem = f"{kind.name}_{self.prefix}{coef}", stem or kind.name + self.suffix
        return Entry(name, kind, label or self.prefix + coef, stem, "", coef, self.dpar, self.resp)


@dataclass(frozen=True, eq=False)
class Entry:
    """One scalar of a model."""

    name: str
    kind: ParameterClass
    label: str
    """As the summary prints it."""
    stem: str = ""
    """Entries with one stem and one prior have one column of prior draws, as in brms."""
    group: str = ""
    coef: str = ""
    """Without its predictor's prefix."""
    dpar: str = ""
    resp: str = ""

    @property
    def class_(self) -> str:
        """`Intercept` is the centred one; `b_Intercept` is a `b`."""
        return self.kind.name

    @property
    def is_coefficient(self) -> bool:
        return self.kind.section == COEFFICIENTS

    @property
    def is_intercept(self) -> bool:
        """Or a threshold."""
        return self.kind == B and self.coef.partition("[")[0] == "Intercept"

    @property
    def is_family_parameter(self) -> bool:
        return self.kind.section == FAMILY

    def drawn(self, values: FloatArray) -> Quantity:
        return Quantity(**vars(self), values=values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantity(Entry):
    values: FloatArray
