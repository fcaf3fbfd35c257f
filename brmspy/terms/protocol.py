"""What a kind of term must say, and what it may say to be sampled faster."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brmspy.arrays import FloatArray
from brmspy.design.encoded import KINDS, EncodedTerm
from brmspy.parameters.declarations import Arrays, Declaration, Normals, Scalars, ScaledNormals
from brmspy.parameters.naming import Owner, ParameterClass, Section
from brmspy.priors.scope import Parameter, Scope


class SpecialTerm(EncodedTerm):
    """A subclass is a frozen dataclass, which a formula can call and a file can hold once it is defined.

    It names its parameters by their roles, such as `b` or `sd`. Their keys add `_` and the term's tag.
    """

    template: ClassVar[str]
    """With the macros `data(tag)` and `value(tag)`. A term with a `MarkovField` has more: see `car`'s."""
    classes: ClassVar[tuple[ParameterClass, ...]] = ()
    """Those that it adds to brms's common ones."""

    def __init_subclass__(cls) -> None:
        KINDS[cls.function] = cls

    @abstractmethod
    def priors(self, scope: Scope) -> Sequence[Parameter]:
        """Its parameters that have priors."""

    @abstractmethod
    def declare(self, parameters: Sequence[Parameter], owner: Owner, tag: str) -> Sequence[Declaration]:
        """From what `priors` gave, with keys of the form `role_tag`; an SD before what it scales."""

    @abstractmethod
    def value(self, draws: Arrays) -> FloatArray:
        """What it adds to the predictor, as draws x rows, from draws by role."""

    @abstractmethod
    def stan_data(self) -> Mapping[str, Any]:
        """What the macro `data` declares, by name without the tag."""

    # All that follows is optional. A term that says none of it is sampled as in the textbook, on every row.

    @property
    def template_options(self) -> Mapping[str, Any]:
        """Variables for its template."""
        return {}

    field_index: ClassVar[str] = ""
    """If it declares a `MarkovField`, the attribute that has each row's place there."""

    @property
    def smooth_call(self) -> str | None:
        """Its call as the formula writes it, if `conditional_smooths` should show it.

        The terms and the population columns that come from one call are added up.
        """
        return None

    def cautions(self, draws: Arrays, owner: Owner) -> Iterable[str]:
        """What the user should be told about its posterior, from draws by role."""
        return ()

    def row_keys(self) -> Iterable[NDArray[Any]] | None:
        """Vectors such that rows which agree in all of them have the same value, and so can be merged."""
        return None

    linear_in: ClassVar[str | None] = None
    """The `Scalars`, `Normals` or `ScaledNormals` in which its value is linear. The pilot whitens that."""
    is_linear: ClassVar[bool] = False
    """Whether its value is `columns` times that role and no more, so that rows can be rotated."""

    def columns(self, others: Arrays) -> FloatArray:
        """Rows x the size of `linear_in`, given one value of each other role."""
        raise NotImplementedError

    def drift_data(self, others: Arrays) -> Mapping[str, Any]:
        """For the optional macros `drift_data(tag)` and `drift(tag)`.

        The drift is how far the term's mean over the rows is from that of `columns(others)` times their
        coefficients. The intercept moves against it.
        """
        return {}

    def span(self) -> FloatArray | None:
        """Rows x columns whose combinations hold every value that the term can take without a penalty."""
        return None

    def to_span(self, draws: Arrays) -> FloatArray:
        """Draws x the coefficients of `span`."""
        raise NotImplementedError

    def from_span(self, coefficients: FloatArray) -> dict[str, FloatArray]:
        """The reverse, though the result may break the parameters' constraints."""
        raise NotImplementedError

    has_modes: ClassVar[bool] = False
    """Whether the posterior may have several modes in its parameters. It then needs a `span`."""

    @classmethod
    def rival_values(cls, terms: Sequence[BoundTerm], fit: SpanFit) -> list[Arrays]:
        """For each mode that these terms may have, by key, their roles but `linear_in`; the best first."""
        raise NotImplementedError


class SpanFit(NamedTuple):
    """A normal approximation to the likelihood of the coefficients of some terms' spans."""

    mean: FloatArray
    precision: FloatArray
    n_rows: int


def term_sections() -> set[Section]:
    """Of the summary, which has every kind's tables, empty or not."""
    classes = (each for kind in KINDS.values() if issubclass(kind, SpecialTerm) for each in kind.classes)
    return {each.section for each in classes if each.section}


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """A term in a model, with its priors."""

    term: SpecialTerm
    parameters: Sequence[Parameter]
    owner: Owner
    tag: str

    @cached_property
    def declared(self) -> dict[str, Declaration]:
        """By role."""
        found = self.term.declare(self.parameters, self.owner, self.tag)
        return {each.key.removesuffix(f"_{self.tag}"): each for each in found}

    @property
    def linear(self) -> Declaration | None:
        if self.term.linear_in is None and not self.term.is_linear:
            return None
        found = self.declared.get(self.term.linear_in or "")
        # The pilot cannot keep an order or a sum.
        if type(found) is not Scalars and not isinstance(found, Normals | ScaledNormals):
            raise TypeError(f"linear_in of {self.term.function}() must name one of its Scalars or Normals.")
        return found

    def by_role(self, by_key: Arrays) -> dict[str, FloatArray]:
        return {role: by_key[each.key] for role, each in self.declared.items() if each.key in by_key}

    def by_key(self, by_role: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{role}_{self.tag}": value for role, value in by_role.items()}

    def held_at(self, chosen: Arrays) -> dict[str, FloatArray]:
        """One value for each role: from `chosen`, by key, or else a typical one."""
        return {role: np.asarray(each.typical()) for role, each in self.declared.items()} | self.by_role(
            chosen
        )

    def columns(self, chosen: Arrays) -> FloatArray:
        return self.term.columns(self.held_at(chosen))
