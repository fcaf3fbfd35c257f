"""`car(W, gr = area)`: a conditional autoregression, in which neighbouring areas have similar effects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Encoded
from brmspy.design.labelled import LabelledMatrix, named_matrix
from brmspy.design.matrices import MatrixBuilder
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Call, Expression, Name, Term, bind, option
from brmspy.parameters.declarations import Arrays, Declaration, Scalars
from brmspy.parameters.naming import AUTOCOR, Entry, Owner, ParameterClass
from brmspy.parameters.neighbours import RCAR, FieldShape, MarkovField, Neighbours, StandardNormals
from brmspy.priors.matching import POSITIVE, Limits
from brmspy.priors.parsing import FLAT
from brmspy.priors.scope import Parameter, Scope
from brmspy.terms.protocol import SpecialTerm

TYPES = ("escar", "esicar", "icar", "bym2")
MOST_AREAS, MOST_REGIONS = 100_000, 500
_SDCAR = ParameterClass("sdcar", 37, AUTOCOR, "SD(s) of the areas' effects")
_SECOND = {
    "escar": (ParameterClass("car", 35, AUTOCOR, "spatial autocorrelation(s)"), FLAT),
    "bym2": (ParameterClass("rhocar", 36, AUTOCOR, "spatial share(s) of variance"), "beta(1, 1)"),
}
_NEIGHBOURS: WeakKeyDictionary[LabelledMatrix, dict[str, Neighbours]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Car(SpecialTerm):
    """Every area of the matrix has an effect, whether it has rows or not."""

    area: IntArray
    matrix: LabelledMatrix
    kind: str

    function = "car"
    template = "terms/car"
    has_panel = False
    field_index = "area"
    whole = ("matrix",)
    classes = (_SDCAR, *(each for each, _ in _SECOND.values()), RCAR)

    @property
    def template_options(self) -> Mapping[str, Any]:
        return {"kind": self.kind}

    @property
    def neighbours(self) -> Neighbours:
        known = _NEIGHBOURS.setdefault(self.matrix, {})
        if self.kind not in known:
            known[self.kind] = Neighbours(_adjacency(self.matrix), self.kind)
        return known[self.kind]

    @classmethod
    def reads(cls, call: Call) -> Sequence[Expression]:
        return [Call("factor", (_arguments(call)["gr"],))]

    @classmethod
    def encode(cls, builder: MatrixBuilder, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        (call,), *others = own
        assert isinstance(call, Call)
        if others:
            raise BrmspyError(f"A formula can have one car() term, but this has {call} and {others[0][0]}.")
        arguments, variables = _arguments(call), builder.coder.variables
        if (kind := option(call, arguments, "type", "escar")) not in TYPES:
            raise BrmspyError(f"In {call}, type must be one of {', '.join(TYPES)}.")
        matrix, factor = (
            named_matrix(variables.recipe.data2, arguments["M"], call),
            variables.factor(arguments["gr"]),
        )
        levels = factor.present()
        term = cls(
            "car",
            matrix.positions(levels, f"levels of {arguments['gr']}")[factor.codes_in(levels)],
            matrix,
            kind,
        )
        variables.remember(str(call), lambda: _checked_summary(term))
        return Encoded([term])

    @classmethod
    def describe(cls, learned: Mapping[str, Any]) -> Iterable[str]:
        return (f"{text}: {summary}" for text, summary in learned.items() if text.startswith("car("))

    def priors(self, scope: Scope) -> Sequence[Parameter]:
        wanted = [("sdcar", scope.defaults.sd(), POSITIVE)]
        wanted += [(kind.name, default, Limits(0.0, 1.0)) for kind, default in self._second]
        suffix = Owner(scope.prefix).suffix
        found = [
            scope.parameter(name + suffix, scope.target(name), default, limits)
            for name, default, limits in wanted
        ]
        if self.kind == "escar" and found[1].prior.lower == 1:
            raise BrmspyError('A car of 1 has no proper distribution. For that model, use type = "icar".')
        return found

    @property
    def _second(self) -> list[tuple[ParameterClass, str]]:
        return [_SECOND[self.kind]] if self.kind in _SECOND else []

    def declare(self, parameters: Sequence[Parameter], owner: Owner, tag: str) -> Sequence[Declaration]:
        given = [
            Scalars.single(
                f"{kind.name}_{tag}",
                kind.noun.replace("(s)", ""),
                each,
                Entry(each.name, kind, each.name, each.name, dpar=owner.dpar, resp=owner.resp),
            )
            for kind, each in zip([_SDCAR, *(kind for kind, _ in self._second)], parameters, strict=True)
        ]
        labels = self.matrix.labels
        independent = StandardNormals(f"nszcar_{tag}", "", len(labels)) if self.kind == "bym2" else None
        field = MarkovField(
            f"zcar_{tag}", "", len(labels), self.neighbours, given, independent, labels, owner
        )
        return [*given, *filter(None, [independent]), field]

    def value(self, draws: Arrays) -> FloatArray:
        shape = FieldShape.of(self.kind, draws["sdcar"], *(draws[kind.name] for kind, _ in self._second))
        return shape.effects(
            draws["zcar"][:, self.area], draws["nszcar"][:, self.area] if "nszcar" in draws else None
        )

    def stan_data(self) -> Mapping[str, Any]:
        own = self.neighbours
        # An island's one neighbour is a further area, whose effect is zero.
        edges = np.hstack([own.edges, [own.islands, np.full(len(own.islands), own.size)]])
        data = {"n_areas": own.size, "area": self.area + 1, "n_edges": edges.shape[1], "edges": edges + 1}
        data |= {"n_regions": own.constraints.shape[1], "log_constant": own.log_constant}
        if own.is_intrinsic:
            return data | {"regions": own.constraints, "edge_scale": np.sqrt(own.scales[edges[0]])}
        return data | {
            "degree": own.degrees,
            "n_spectrum": len(own.spectrum[0]),
            "spectrum": np.array(own.spectrum),
        }

    def row_keys(self) -> Iterable[NDArray[Any]]:
        return (self.area,)


def _arguments(call: Call) -> dict[str, Expression]:
    arguments = bind(call, ("M", "gr", "type"))
    if not isinstance(arguments.get("gr"), Name):
        raise BrmspyError(
            f"{call} needs the column that holds each row's area, as in car(W, gr = area). Areas are "
            "matched to the matrix by label, never by position."
        )
    return arguments


def _adjacency(matrix: LabelledMatrix) -> sparse.csr_array:
    """Any entry but zero marks two neighbours, so rows may have been scaled to sum to one."""
    values = matrix.sparse()
    values = sparse.csr_array(values - sparse.diags_array(values.diagonal()))
    adjacency = sparse.csr_array(values != 0, dtype=float)
    rows, columns = (adjacency > adjacency.T).nonzero()
    if len(rows):
        first, second = matrix.labels[rows[0]], matrix.labels[columns[0]]
        raise BrmspyError(
            f"The matrix {matrix.name} is not symmetric: {first!r} has the neighbour {second!r}, but not the "
            f"other way round. If either direction should count, use {matrix.name} + {matrix.name}.T."
        )
    size = len(matrix.labels)
    if not adjacency.nnz or values.min() < 0 or (size > 3 and adjacency.nnz == size * (size - 1)):
        raise BrmspyError(
            f"The matrix {matrix.name} must hold 1 for the areas that are neighbours and 0 for the others, "
            "and some of each. For distances between places, use gp() on their coordinates."
        )
    return adjacency


def _checked_summary(term: Car) -> str:
    own, name = term.neighbours, term.matrix.name
    if own.size > MOST_AREAS or len(own.regions) > MOST_REGIONS:
        raise BrmspyError(
            f"The matrix {name} has {own.size:,} areas in {len(own.regions):,} separate regions. The "
            f"limits are {MOST_AREAS:,} and {MOST_REGIONS}. Use gp(x, y, k = ...) on the areas' coordinates."
        )
    if np.any(term.matrix.sparse()[tuple(own.edges)] != 1):
        warn(f"car() takes every entry of {name} that is not zero for a 1: neighbours have no weights.")
    counts = {
        "areas": own.size,
        "pairs of neighbours": own.edges.shape[1],
        "without rows": own.size - len(np.unique(term.area)),
        "without neighbours": len(own.islands),
        "separate regions": len(own.regions) * (len(own.regions) > 1),
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
