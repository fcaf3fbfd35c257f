"""How a model is to be sampled, as the user gives it to `brm`."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from brmspy.backends.protocol import SamplerSettings, StanValues
from brmspy.backends.selection import check_backend_name
from brmspy.errors import BrmspyError, did_you_mean

Init = Literal["random"] | float | StanValues | Sequence[StanValues] | None
Parameterization = Literal["auto", "plain"]

DEFAULT_DRAWS = 1000
DEFAULT_TREE_DEPTH = 10
BRMS_ITER = 2000
MAX_SEED = 2**32 - 1
MAX_ITER = 10**8
MAX_DRAWS = 10**7
MAX_DRAWN_BYTES = 2**35
MOST_DRAWS_AN_EFFECTIVE = 50
CONTROLS = ("adapt_delta", "max_treedepth")
_COUNT_RANGES = {
    "chains": (1, 1000),
    "iter": (1, MAX_ITER),
    "warmup": (0, MAX_ITER),
    "thin": (1, MAX_ITER),
    "cores": (1, 10**6),
    "seed": (0, MAX_SEED),
}


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class FitSettings:
    """Checked on construction, and held as plain data. None leaves the choice to the library."""

    chains: int = 4
    iter: int | None = None
    """Iterations in each chain, warm-up included."""
    warmup: int | None = None
    thin: int = 1
    cores: int | None = None
    seed: int | None = None
    init: Init = None
    control: Mapping[str, Any] = field(default_factory=dict)
    parameterization: Parameterization = "auto"
    backend: str | None = None
    progress: bool = True
    until: Mapping[str, int] = field(default_factory=dict)
    """The effective size at which to stop. The length of a chain is then only its limit."""

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _COUNT_RANGES.items():
            if getattr(self, name) is not None or name in ("chains", "thin"):
                object.__setattr__(self, name, _whole(name, getattr(self, name), lowest, highest))
        object.__setattr__(self, "control", _checked_control(self.control))
        object.__setattr__(self, "until", _checked_until(self.until))
        object.__setattr__(self, "init", _checked_init(self.init, self.chains))
        if not isinstance(self.progress, bool | np.bool_):
            raise BrmspyError(f"progress must be True or False, not {self.progress!r}.")
        object.__setattr__(self, "progress", bool(self.progress))
        if self.parameterization not in ("auto", "plain"):
            raise BrmspyError(f"parameterization must be 'auto' or 'plain', not {self.parameterization!r}.")
        if self.backend is not None:
            check_backend_name(self.backend)
        self._check_lengths()

    def _check_lengths(self) -> None:
        warmup, draws = self.lengths(default_warmup=0)
        if draws < 1:
            raise BrmspyError(
                f"iter ({warmup + draws}) counts the warm-up too, so warmup={warmup} leaves no draws. "
                f"Pass iter={warmup + DEFAULT_DRAWS} to keep {DEFAULT_DRAWS} a chain."
            )
        if self.thin > draws:
            raise BrmspyError(
                f"thin={self.thin} exceeds the {draws} draws of a chain. Lower it or raise iter."
            )

    def lengths(self, default_warmup: int) -> tuple[int, int]:
        """The iterations of each chain in warm-up and after it, before thinning."""
        if self.iter is None and self.until:
            most = max(DEFAULT_DRAWS, MOST_DRAWS_AN_EFFECTIVE * self.until["ess"] // self.chains)
            return default_warmup if self.warmup is None else self.warmup, most * self.thin
        if self.iter is None and self.warmup is None:
            return default_warmup, DEFAULT_DRAWS * self.thin
        total = BRMS_ITER if self.iter is None else self.iter
        warmup = total // 2 if self.warmup is None else self.warmup
        return warmup, total - warmup

    def check_size(self, n_parameters: int) -> None:
        """Refuse, before sampling, a run that would keep too many draws."""
        draws = self.chains * (self.lengths(default_warmup=0)[1] // self.thin)
        draws = min(draws, self.until.get("ess", draws))
        if draws > (most := min(MAX_DRAWS, MAX_DRAWN_BYTES // (8 * max(n_parameters, 1)))):
            raise BrmspyError(
                f"{draws:,} draws of {n_parameters:,} parameters would take too much memory; the limit is "
                f"{most:,}. Lower iter or chains, or raise thin: a few thousand draws are usually enough."
            )

    def seeded(self) -> FitSettings:
        """These settings, with a seed drawn if they have none."""
        return self if self.seed is not None else replace(self, seed=secrets.randbelow(2**31))

    def for_sampler(self, default_warmup: int, default_adapt_delta: float) -> SamplerSettings:
        assert self.seed is not None, "Call seeded() first, so that the seed is recorded."
        warmup, draws = self.lengths(default_warmup)
        return SamplerSettings(
            chains=self.chains,
            warmup=warmup,
            draws=draws,
            thin=self.thin,
            seed=self.seed,
            adapt_delta=self.control.get("adapt_delta", default_adapt_delta),
            max_treedepth=self.control.get("max_treedepth", DEFAULT_TREE_DEPTH),
            cores=self.cores or available_cores(),
            progress=self.progress,
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON. `FitSettings(**plain)` gives these settings back."""
        return asdict(self)


def _whole(name: str, value: Any, lowest: int, highest: int) -> int:
    # R's users write iter = 1e4.
    is_whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not is_whole or not lowest <= value <= highest:
        raise BrmspyError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}.")
    return int(value)


def _checked_until(until: Any) -> dict[str, int]:
    if not isinstance(until, Mapping | None) or not set(until or ()) <= {"ess"}:
        raise BrmspyError(f"until takes an effective size, as in {{'ess': 1000}}, not {until!r}.")
    return {name: _whole("until's ess", value, 1, MAX_DRAWS) for name, value in (until or {}).items()}


def _checked_control(control: Any) -> dict[str, Any]:
    if not isinstance(control, Mapping | None):
        raise BrmspyError(f"control must be a dict such as {{'adapt_delta': 0.95}}, not {control!r}.")
    checked = dict(control or {})
    for name, value in checked.items():
        if name == "adapt_delta":
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                raise BrmspyError(f"adapt_delta must lie between 0 and 1, such as 0.95, not {value!r}.")
            checked[name] = float(value)
        elif name == "max_treedepth":
            checked[name] = _whole(name, value, 1, 30)
        else:
            hint = did_you_mean(str(name), CONTROLS)
            raise BrmspyError(f"control takes 'adapt_delta' and 'max_treedepth', not {name!r}.{hint}")
    return checked


def _checked_init(init: Any, chains: int) -> Init:
    if init is None:
        return None
    if isinstance(init, str) and init in ("random", "0"):
        return "random" if init == "random" else 0.0
    if isinstance(init, Real) and not isinstance(init, bool) and 0 <= float(init) < np.inf:
        return float(init)
    if isinstance(init, Mapping):
        return _plain_values(init)
    if isinstance(init, list | tuple) and all(isinstance(values, Mapping) for values in init):
        if len(init) != chains:
            raise BrmspyError(
                f"init has {len(init)} dicts for {chains} chains. Give one a chain, or one dict for all."
            )
        return [_plain_values(values) for values in init]
    raise BrmspyError(
        f"init must be None, 'random', 0, a dict of values, or a list of one dict a chain, not {init!r}."
    )


def _plain_values(values: StanValues) -> dict[str, Any]:
    plain = {}
    for name, value in values.items():
        try:
            plain[str(name)] = np.asarray_chkfinite(np.asarray(value, dtype=float)).tolist()
        except (TypeError, ValueError):
            raise BrmspyError(f"init for {name!r} must be finite numbers, not {value!r}.") from None
    return plain
