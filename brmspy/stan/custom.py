"""The Stan functions that call a user's own for every row. Programs and NumPy share them."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import dedent

import numpy as np

from brmspy.errors import BrmspyError
from brmspy.families import Family
from brmspy.families.custom import definitions_of
from brmspy.families.definitions import Argument, Definition
from brmspy.stan.templates import definitions_for

_ONE_ROW = {"real": "{}[n]", "int": "{}[n]", "row_vector": "{}[n:n]'", "array[]real": "to_array_1d({}[n:n])"}


def own_functions(families: Sequence[Family], statements: str) -> str:
    """The users' code, and a `_by_row` function for each of theirs that the statements call so."""
    definitions = definitions_of(families)
    for name in (name for each in definitions for name in each.signatures):
        if definitions_for(f"{name}()"):
            raise BrmspyError(f"brmspy's programs have a Stan function {name} of their own. Rename yours.")
    code = [dedent(each.code).strip() for each in definitions]
    called = (
        (each, name) for each in definitions for name in each.signatures if f"{name}_by_row(" in statements
    )
    return "\n\n".join(dict.fromkeys([*code, *(by_row(*each) for each in called)]))


def by_row(definition: Definition, function: str, whole: bool = False) -> str:
    """Its arguments are x1, x2 and so on. With `whole`, the first element of its result has all the rows."""
    declared, passed = [], []
    for each in definition.arguments(function):
        if each.value is not None:
            passed.append(_literal(each.value, each.type))
        else:
            declared.append(f"{'array[] int' if each.is_whole else 'vector'} x{len(declared) + 1}")
            passed.append(_of_row(each, f"x{len(declared)}").replace("[n:n]", "" if whole else "[n:n]"))
    return (
        f"vector {function}_by_row({', '.join(declared)}) {{\n"
        "  vector[size(x1)] result = rep_vector(0, size(x1));\n"
        f"  for (n in 1:{'1' if whole else 'size(x1)'})\n"
        f"    result[n] = {function}({passed[0]} | {', '.join(passed[1:])});\n"
        "  return result;\n}"
    )


def _of_row(argument: Argument, name: str) -> str:
    is_converted = argument.is_whole and argument.type not in ("real", "int", "array[]int")
    return _ONE_ROW.get(argument.type, "{}[n:n]").format(f"to_vector({name})" if is_converted else name)


def _literal(value: np.ndarray, type: str) -> str:
    if not value.ndim:
        return str(int(value)) if type.endswith("int") else repr(float(value))
    inner = {"vector": 1, "row_vector": 1, "matrix": 2}.get(type.rpartition("]")[2], 0)
    listed = ", ".join(_literal(np.asarray(each), type) for each in value)
    if value.ndim > inner:
        return f"{{{listed}}}"
    return f"[{listed}]" + "'" * (type.rpartition("]")[2] == "vector")
