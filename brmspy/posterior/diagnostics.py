"""Whether the sampling can be trusted, in plain words and with the fix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.backends.protocol import SamplerSettings
from brmspy.display import Block, Displayable, Fields, Paragraph
from brmspy.model import Quantity, bound_terms, quantities
from brmspy.posterior.convergence import MINIMUM_DRAWS, Convergence, convergence
from brmspy.posterior.modes import mixture_notes, mode_notes
from brmspy.posterior.posterior import Posterior
from brmspy.posterior.uncertainty import Estimated

RHAT_LIMIT = 1.01
EFFECTIVE_DRAWS_A_CHAIN = 100
ENERGY_FRACTION_LIMIT = 0.2
TREEDEPTH_SHARE_LIMIT = 0.01
_NAMES_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Displayable):
    """R-hat and ESS cover the parameters that a summary prints. A constant has NaN for each."""

    names: tuple[str, ...]
    measures: Convergence
    divergences: int
    treedepth_hits: int
    min_ebfmi: float
    problems: list[str]
    """Empty if all is well."""
    notes: tuple[str, ...] = ()
    """On several modes, and on priors that the data contradict: no fault of the sampling, but to be told."""

    @property
    def max_rhat(self) -> float:
        return float(np.fmax.reduce(self.measures.rhat, initial=np.nan))

    @property
    def min_ess_bulk(self) -> float:
        return float(np.fmin.reduce(self.measures.ess_bulk, initial=np.nan))

    @property
    def min_ess_tail(self) -> float:
        return float(np.fmin.reduce(self.measures.ess_tail, initial=np.nan))

    @property
    def table(self) -> pd.DataFrame:
        columns = ["Rhat", "Bulk_ESS", "Tail_ESS"]
        return pd.DataFrame(np.column_stack(self.measures), index=list(self.names), columns=columns)

    def blocks(self) -> Sequence[Block]:
        fields = [
            ("Divergences", str(self.divergences)),
            ("At the tree depth limit", str(self.treedepth_hits)),
            ("Largest Rhat", f"{self.max_rhat:.3f}"),
            ("Smallest bulk ESS", f"{self.min_ess_bulk:.0f}"),
            ("Smallest tail ESS", f"{self.min_ess_tail:.0f}"),
            ("Smallest E-BFMI", f"{self.min_ebfmi:.2f}"),
        ]
        return [
            Fields(fields),
            *map(Paragraph, [*(self.problems or ["No sampling problems were found."]), *self.notes]),
        ]


def printed_quantities(posterior: Estimated) -> list[Quantity]:
    found = quantities(posterior.model, posterior.draws, effects=False)
    return [quantity for quantity in found if quantity.kind.section is not None]


_diagnosed: WeakKeyDictionary[Posterior, Diagnostics] = WeakKeyDictionary()


def diagnose(posterior: Posterior) -> Diagnostics:
    """Once for each posterior, since both the fitting and the fit ask."""
    if posterior not in _diagnosed:
        _diagnosed[posterior] = _diagnose(posterior)
    return _diagnosed[posterior]


def _diagnose(posterior: Posterior) -> Diagnostics:
    printed, statistics = printed_quantities(posterior), posterior.statistics
    series = np.array([each.values for each in printed]).reshape(len(printed), *statistics["lp__"].shape)
    modes, has_own_priors = posterior.modes, bool(posterior.model.priors.stated)
    frames = posterior.model.imputations
    found = Diagnostics(
        names=tuple(each.name for each in printed),
        measures=_within_frames(series, frames) if frames or not modes else modes.convergence(series),
        divergences=int(np.sum(statistics.get("divergent__", 0))),
        treedepth_hits=int(np.sum(statistics.get("treedepth__", 0) >= posterior.sampler.max_treedepth)),
        min_ebfmi=_energy_fraction(statistics["energy__"]) if "energy__" in statistics else np.nan,
        problems=[],
        notes=(
            *_imputation_notes(series, frames, printed),
            *mode_notes(modes, posterior.conflicts, has_own_priors, printed),
            *_term_notes(posterior),
            *mixture_notes(posterior.model, modes, posterior.collapses),
        ),
    )
    problems = [
        *_broken_draws(found, series, posterior),
        *_transition_problems(found, posterior),
        *_mixing_problems(found, posterior),
    ]
    return replace(found, problems=problems)


def _term_notes(posterior: Posterior) -> Iterator[str]:
    for each in bound_terms(posterior.model):
        yield from each.term.cautions(each.by_role(posterior.draws.values), each.owner)


def _within_frames(series: FloatArray, frames: int) -> Convergence:
    """Imputations differ by design, so only the chains of one frame should agree."""
    rhat, *sizes = np.stack([convergence(each) for each in np.split(series, frames or 1, axis=1)], axis=1)
    return Convergence(rhat.max(axis=0), *np.sum(sizes, axis=1))


def _imputation_notes(series: FloatArray, frames: int, printed: Sequence[Quantity]) -> Iterator[str]:
    """White, Royston and Wood (2011) advise as many imputations as the percentage of missing information."""
    if frames > 1 and (varies := np.ptp(series, axis=(1, 2)) > 0).any():
        by_frame = series.reshape(len(series), frames, -1)
        between = by_frame.mean(axis=2).var(axis=1, ddof=1)
        shares = between / np.where(varies, between + by_frame.var(axis=2).mean(axis=1), np.inf)
        if 100 * (share := shares.max()) > frames:
            yield (
                f"The frames differ enough to make {share:.0%} of the variance of "
                f"{printed[shares.argmax()].name}. About {np.ceil(100 * share):.0f} imputations, not "
                f"{frames}, would make its estimate repeatable."
            )


def _energy_fraction(energy: FloatArray) -> float:
    """The smallest estimated Bayesian fraction of missing information among the chains."""
    spread = energy.var(axis=1) * energy.shape[1]
    jumps = np.square(np.diff(energy, axis=1)).sum(axis=1)
    return float(np.fmin.reduce(jumps[spread > 0] / spread[spread > 0], initial=np.nan))


def _broken_draws(found: Diagnostics, series: FloatArray, posterior: Posterior) -> Iterator[str]:
    density = posterior.statistics["lp__"]
    if not (finite := np.isfinite(series).all(axis=(1, 2))).all():
        yield (
            f"Some draws of {_worst(found, np.where(finite, 0.0, 1.0), 0)} are not finite, so the results "
            "are not valid. Set proper priors, or rescale the variables."
        )
    if density.shape[1] < MINIMUM_DRAWS:
        yield f"With under {MINIMUM_DRAWS} draws a chain, convergence cannot be checked. Raise iter."
    elif stuck := _stuck_chains(series, posterior):
        yield (
            f"{stuck} of {len(density)} chains never moved, so the results are not valid. "
            f"Refit with {_longer(posterior.sampler)}, or with other starting values in init."
        )


def _stuck_chains(series: FloatArray, posterior: Posterior) -> int:
    # A model whose parameters are all constants has nowhere to move, and takes no steps.
    stepped = np.any(posterior.statistics.get("n_leapfrog__", 1))
    still = (series == series[..., :1]).all(axis=(0, 2)) & (np.ptp(posterior.statistics["lp__"], axis=1) == 0)
    return int(still.sum()) if stepped else 0


def _transition_problems(found: Diagnostics, posterior: Posterior) -> Iterator[str]:
    sampler, total = posterior.sampler, posterior.n_draws
    if found.divergences:
        higher = next((target for target in (0.95, 0.99, 0.999) if target > sampler.adapt_delta + 1e-9), None)
        retry = f"Refit with control={{'adapt_delta': {higher}}}; if they persist, set" if higher else "Set"
        yield (
            f"{found.divergences} of {total} transitions after warm-up were divergent: the sampler could not "
            f"explore part of the posterior, so the estimates may be biased. {retry} tighter priors or "
            "simplify the group terms."
        )
    if found.treedepth_hits > TREEDEPTH_SHARE_LIMIT * total:
        yield (
            f"{found.treedepth_hits} of {total} transitions reached the maximum tree depth of "
            f"{sampler.max_treedepth}, which makes sampling slow but does not bias it. Refit with "
            f"control={{'max_treedepth': {sampler.max_treedepth + 2}}}, and check that the data or the "
            "priors pin down every parameter."
        )
    if found.min_ebfmi < ENERGY_FRACTION_LIMIT:
        yield (
            f"A chain's E-BFMI is {found.min_ebfmi:.2f}, below {ENERGY_FRACTION_LIMIT}: it may have missed "
            f"the posterior's tails. Set tighter priors on the SDs, or refit with {_longer(sampler)}."
        )


def _mixing_problems(found: Diagnostics, posterior: Posterior) -> Iterator[str]:
    longer, goal = _longer(posterior.sampler), posterior.settings.until.get("ess", 0)
    if is_short := found.min_ess_bulk < goal or found.min_ess_tail < goal / 2:
        yield (
            f"Sampling stopped at its limit of {posterior.sampler.draws:,} iterations after warm-up, "
            f"short of until's ESS of {goal:,}: the smallest bulk ESS is {found.min_ess_bulk:.0f}, and the "
            f"smallest tail ESS {found.min_ess_tail:.0f}. To go on for longer, refit with {longer}."
        )
    if goal and not is_short:
        longer = f"until={{'ess': {max(2 * goal, 2 * EFFECTIVE_DRAWS_A_CHAIN * posterior.n_chains)}}}"
    if posterior.modes is not None and not posterior.modes.are_weighed:
        yield (
            f"The chains found {len(posterior.modes.shares)} separate modes, which could not be weighed, "
            "so the results may be wrong. Look for stray values in the data, or set tighter priors."
        )
    if found.max_rhat > RHAT_LIMIT:
        yield (
            f"The chains have not converged: R-hat is above {RHAT_LIMIT} for "
            f"{_worst(found, found.measures.rhat, RHAT_LIMIT)} (the largest is {found.max_rhat:.3f}). "
            f"Refit with {longer} before you rely on the results; if that is not enough, set tighter priors."
        )
    needed = EFFECTIVE_DRAWS_A_CHAIN * posterior.n_chains
    sizes = np.fmin(found.measures.ess_bulk, found.measures.ess_tail)
    if (sizes < needed).any():
        yield (
            f"There are too few effective draws of {_worst(found, -sizes, -needed)}: the smallest bulk or "
            f"tail ESS is {int(np.nanmin(sizes))}, and {needed} are needed for reliable estimates and "
            f"intervals. Refit with {longer}."
        )


def _worst(found: Diagnostics, badness: FloatArray, limit: float) -> str:
    names = [found.names[at] for at in np.argsort(-badness, kind="stable") if badness[at] > limit]
    rest = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + rest


def _longer(sampler: SamplerSettings) -> str:
    warmup = max(1000, 2 * sampler.warmup)
    return f"iter={warmup + max(1000, 2 * sampler.draws)}, warmup={warmup}"
