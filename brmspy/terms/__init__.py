"""The kinds of term. Each module here, with its template in `stan_templates/terms/`, is one."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
