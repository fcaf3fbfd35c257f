"""Bayesian multilevel regression, as R's brms does it, on Stan."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        return _load(name)
    from brmspy.api.arguments import absent_name

    raise absent_name(name, __all__)
