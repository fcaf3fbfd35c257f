"""What a user says of a family of their own, checked without running any of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.families.links import LINKS
from brmspy.formula import Functions

LEAST_RESPONSE = "min_Y"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_DPAR = re.compile(r"[A-Za-z][A-Za-z0-9]*")
_CLASSES = ("b", "r", "sd", "sds", "cor", "df", "Intercept", "lprior", "trials", "gr", "lot")
_OF_A_ROW = re.compile(r"(trials|dec|v(?:int|real)[1-9][0-9]*)(?:_\w+)?(?:\[n\])?")
_NOT_CODE = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ARGUMENT = re.compile(r"(?:data\s+)?(.*?)\s*\b\w+", re.DOTALL)
_SCALARS, _VECTORS = ("real", "int"), ("vector", "row_vector", "array[]real", "array[]int")


class Argument(NamedTuple):
    """Of the user's Stan function."""

    source: str
    """`y`, a parameter, a response term such as `vint1`, or the name of some data."""
    type: str
    """As the function declares it, without spaces."""
    is_whole: bool
    """Whether the source holds whole numbers."""
    value: Any = None
    """Of data, which are the same for all rows."""


@dataclass(frozen=True)
class Definition:
    name: str
    dpars: tuple[str, ...]
    links: tuple[str, ...]
    type: str
    lb: tuple[float | None, ...]
    ub: tuple[float | str | None, ...]
    vars: tuple[str, ...] = ()
    code: str = ""
    data: tuple[tuple[str, Any], ...] = ()
    """Names with numbers, or with nested tuples of them."""
    functions: Functions = field(default_factory=dict, hash=False)
    """Any of `posterior_predict_NAME` and `posterior_epred_NAME`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise BrmspyError(
                f"A family's name must be a Stan name, such as 'my_family', not {self.name!r:.80}."
            )
        if self.type not in ("real", "int"):
            raise BrmspyError(f'type must be "real" or "int", not {self.type!r:.80}.')
        if "mu" not in self.dpars or len(set(map(str, self.dpars))) < len(self.dpars):
            raise BrmspyError(f"dpars must be different names, and one must be 'mu', not {list(self.dpars)}.")
        for each in zip(self.dpars, self.links, self.lb, self.ub, strict=True):
            _check_parameter(*each)
        _check_code(self.code)

    @property
    def density(self) -> str:
        return f"{self.name}_{'lpdf' if self.type == 'real' else 'lpmf'}"

    @cached_property
    def known(self) -> tuple[str, ...]:
        """Those of `vars` that have a value for each row, such as `vint1`."""
        found = (_OF_A_ROW.fullmatch(each) for each in self.vars if each not in dict(self.data))
        return tuple(dict.fromkeys(each[1] for each in found if each))

    @cached_property
    def signatures(self) -> Mapping[str, list[list[str]]]:
        """The types of the arguments of each function in the code, for each of its overloads."""
        found: dict[str, list[list[str]]] = {}
        outermost, changed = _NOT_CODE.sub(" ", self.code), 1
        while changed:
            outermost, changed = re.subn(r"\{[^{}]*\}", "@", outermost)
        for name, listed in re.findall(r"(\w+)\s*\(([^@;]*)\)\s*@", outermost):
            parts = (_ARGUMENT.fullmatch(each.strip()) for each in re.split(r",(?![^\[(]*[\])])", listed))
            found.setdefault(name, []).append([re.sub(r"\s", "", part[1]) for part in parts if part])
        return found

    def arguments(self, function: str) -> list[Argument]:
        """Raises unless the function is defined, and takes the response, the parameters and `vars`."""
        if function not in self.signatures:
            raise BrmspyError(
                f"The {self.name} family needs the Stan function {function}, which its code does not define."
                f"{did_you_mean(function, self.signatures)} Give it in custom_family(code=), or in "
                'stanvars=stanvar(scode=..., block="functions").'
            )
        sources = ["y", *self.dpars, *self.vars]
        types = next((each for each in self.signatures[function] if len(each) == len(sources)), None)
        if types is None:
            raise BrmspyError(
                f"{function} has {len(self.signatures[function][0])} arguments, but is given {len(sources)}: "
                f"{', '.join(sources)}. List its parameters in dpars and its data in vars, as in "
                'vars="vint1[n]" with y | vint(size) ~ x.'
            )
        own = [
            Argument(source, type, False)
            for source, type in zip(sources[: -len(self.vars) or None], types, strict=False)
        ]
        own[0] = own[0]._replace(is_whole=self.type == "int")
        own += map(self._variable, self.vars, types[len(own) :])
        for each in (each for each in own if each.value is None):
            if each.type not in (_SCALARS if own[0].type in _SCALARS else _SCALARS + _VECTORS):
                raise BrmspyError(
                    f"{function} takes {each.source} as {each.type}, but a row's density can depend on that "
                    "row alone. Declare it as real or int, and remove any index from its uses."
                )
            if each.type.endswith("int") and not each.is_whole:
                raise BrmspyError(
                    f"{function} takes {each.source} as {each.type}, but it is a real number. Declare it as "
                    'real; or for whole numbers, use type="int" or vint().'
                )
        return own

    def _variable(self, text: str, type: str) -> Argument:
        data = dict(self.data)
        if text in data:
            return _data_argument(text, type, data[text])
        if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", text):
            return _data_argument(text, type, float(text))
        if (of_row := _OF_A_ROW.fullmatch(text)) and text.removesuffix("[n]") not in data:
            return Argument(of_row[1], type, not text.startswith("vreal"))
        raise BrmspyError(
            f"vars has {text!r}, which is neither a response term nor a stanvar as a whole. A value for each "
            "row must come from the data, so that it follows the rows into predictions and folds: write "
            'y | vint(a) + vreal(b) ~ x, with vars=["vint1[n]", "vreal1[n]"].'
        )


def _data_argument(name: str, type: str, value: Any) -> Argument:
    array = np.array(value, dtype=float)
    declared = re.fullmatch(r"(?:array\[(,*)\])?(real|int|vector|row_vector|matrix)", type)
    axes = {"vector": 1, "row_vector": 1, "matrix": 2}
    depth = declared and axes.get(declared[2], 0) + (0 if declared[1] is None else len(declared[1]) + 1)
    is_whole = type.endswith("int")
    if depth != array.ndim or (is_whole and np.any(array != np.floor(array))):
        raise BrmspyError(f"The data {name!r}, of shape {array.shape}, cannot be passed as {type}.")
    return Argument(name, type, is_whole, array)


def _check_parameter(name: Any, link: Any, lower: Any, upper: Any) -> None:
    if not (isinstance(name, str) and _DPAR.fullmatch(name)) or name in _CLASSES:
        raise BrmspyError(
            f"{name!r:.80} cannot name a parameter. Use letters and digits, and none of "
            f"{', '.join(_CLASSES)}."
        )
    if not isinstance(link, str) or link not in LINKS:
        raise BrmspyError(
            f"{link!r:.80} is not a link.{did_you_mean(str(link), LINKS)} Use one of {', '.join(LINKS)}."
        )
    numbers = [each for each in (lower, None if upper == LEAST_RESPONSE else upper) if each is not None]
    if not all(isinstance(each, Real) for each in numbers) or (len(numbers) == 2 and not lower < upper):
        raise BrmspyError(
            f"The bounds of {name} must be numbers or None, with lb below ub, not {lower!r:.40} and "
            f"{upper!r:.40}. ub may also be {LEAST_RESPONSE!r}, the least response."
        )


def _check_code(code: Any) -> None:
    """It goes inside a program's functions block, and must stay there."""
    if not isinstance(code, str):
        raise BrmspyError(f"Stan code must be text, not a {type(code).__name__}.")
    bare = _NOT_CODE.sub(" ", code)
    depths = np.cumsum([0, *({"{": 1, "}": -1}[each] for each in re.findall("[{}]", bare))])
    if depths.min() < 0 or depths[-1] or "/*" in bare:
        raise BrmspyError("The braces or comments in the Stan code are not closed in pairs. Check them.")
    if re.search(r"#\s*include", bare):
        raise BrmspyError("The Stan code has an #include. Put that file's text in its place.")
    if re.search(
        r"(?:^|\})\s*(functions|data|parameters|model|transformed \w+|generated quantities)\s*\{", bare
    ):
        raise BrmspyError(
            "The Stan code must be functions alone, with no block such as functions { } around them."
        )
