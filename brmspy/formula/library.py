"""formulae's scanner and parser, loaded without the rest of that package.

`import formulae` also imports SciPy's interpolation and optimisation, which takes longer than a small fit,
and adds a logging handler. Its syntax modules need neither and import each other relatively, so they are
loaded from its folder under another package name, whose `__init__` is empty.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any, cast

_PACKAGE = "_brmspy_formulae"

_spec = ModuleSpec(_PACKAGE, loader=None, is_package=True)
_spec.submodule_search_locations = cast(ModuleSpec, find_spec("formulae")).submodule_search_locations
sys.modules[_PACKAGE] = module_from_spec(_spec)

expr: Any = import_module(f"{_PACKAGE}.expr")
Scanner: Any = import_module(f"{_PACKAGE}.scanner").Scanner
Parser: Any = import_module(f"{_PACKAGE}.parser").Parser
ParseError: Any = import_module(f"{_PACKAGE}.parser").ParseError
