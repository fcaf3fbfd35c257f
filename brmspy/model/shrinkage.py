"""The regularised horseshoe and R2D2: priors under which a predictor's coefficients have SDs to estimate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import is_category_specific
from brmspy.errors import BrmspyError
from brmspy.model.model import Model, Predictor
from brmspy.model.names import owner_of, predictor_tag, scalar_key
from brmspy.parameters.declarations import Arrays, Declaration, Move, Scalars, ScaledNormals
from brmspy.parameters.naming import Entry, Owner, ParameterClass, Quantity
from brmspy.priors import Density
from brmspy.priors.scope import Parameter
from brmspy.priors.shrinkage import for_rows

_SHRINKAGE = ParameterClass("shrinkage", 70)
_SDB = ParameterClass("sdb", 72)


def with_global_scale(predictor: Predictor, n_rows: int) -> Predictor:
    """Settles what a shrinkage prior takes from the number of rows, and refuses it where it cannot apply."""
    others = [each for own in predictor.term_parameters for each in own]
    for each in (*others, *predictor.coefficients * is_category_specific(predictor.dpar)):
        if each.prior.is_shrunk:
            raise BrmspyError(
                f"{each.prior.name}() applies to ordinary coefficients, which {each.name} is not. Give that "
                'one a prior of its own, as in set_prior("normal(0, 1)", coef=...); get_prior() has its name.'
            )

    def settled(prior: Density) -> Density:
        return replace(prior, args=for_rows(prior.name, prior.args, n_rows))

    own = tuple(
        replace(p, prior=settled(p.prior)) if p.prior.is_shrunk else p for p in predictor.coefficients
    )
    return replace(predictor, coefficients=own)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Auxiliary(Scalars):
    """What the program samples, and apart from that what brms shows, which may involve sigma."""

    shown: Callable[[Arrays], Iterator[Quantity]]
    is_latent: bool = False
    """Those of single coefficients are, like group effects, so `lprior` leaves them out."""

    unit: Callable[[Arrays], FloatArray | float] = lambda _: 1.0
    """What is shown, over what is sampled."""

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        return self.shown(draws)

    def shown_log_prior(self, draws: Arrays) -> FloatArray:
        return self.log_prior(draws) - np.log(self.unit(draws))

    def prior_draws(self, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Shrunk(ScaledNormals):
    """Some entries of another declaration, which names and moves them. Here they get their density."""

    within: str = field()
    at: Sequence[int]

    def coefficients(self, draws: Arrays) -> FloatArray:
        return draws[self.within][:, list(self.at)]

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        return map(Entry.drawn, self.entries, self.sds(draws).T)

    def moved(self, move: Move) -> FloatArray:
        return self.coefficients(move.new)

    def prior_draws(self, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
        given = (*self.given, *self.known)
        if not all(p.prior.is_proper for each in given for p in each.parameters):
            return {}
        columns = ([p.prior.sample(rng, size) for p in each.parameters] for each in given)
        sds = self.scales(
            *(np.transpose(c).reshape(size, *d.shape) for c, d in zip(columns, given, strict=True))
        )
        names = (entry.name.removeprefix("sd") for entry in self.entries)
        return dict(zip(names, rng.normal(0, sds).T, strict=True))


def declare_shrinkage(model: Model, scalars: Mapping[str, Scalars]) -> Iterator[Declaration]:
    """`scalars` are the families' parameters, by key."""
    for position, predictor in enumerate(model.predictors):
        at = [k for k, each in enumerate(predictor.coefficients) if each.prior.is_shrunk]
        if not at:
            continue
        prior, owner = predictor.coefficients[at[0]].prior, owner_of(model, position)
        tag, (autoscale, *arguments) = predictor_tag(model, position), prior.args
        is_mean = predictor.dpar == "mu" or bool(predictor.nlpar)
        has_sigma = autoscale and is_mean and "sigma" in model.responses[predictor.response].scalars
        known = [scalars[scalar_key(model, predictor.response, "sigma")]] if has_sigma else []
        parts = _Parts(owner, tag, len(at), known[0].key if known else "")
        given, scales, data, starts = (_horseshoe if prior.name == "horseshoe" else _r2d2)(parts, *arguments)
        yield from given
        yield Shrunk(
            f"shrunk_{tag}",
            f"the coefficients under the {prior.name} prior",
            given,
            scales,
            [owner.entry(_SDB, predictor.design.coefs[k]) for k in at],
            f"priors/{prior.name}",
            tag,
            {"shrunk_at": np.add(at, 1), **data},
            known=known,
            power=1.0 if prior.name == "horseshoe" else 2.0,
            starts=starts,
            within=f"b_{tag}",
            at=at,
        )


_Built = tuple[Sequence[Scalars], Callable[..., FloatArray], dict[str, float], dict[str, float]]


@dataclass(frozen=True)
class _Parts:
    owner: Owner
    tag: str
    size: int
    sigma_key: str

    def sigma(self, draws: Arrays) -> FloatArray | float:
        return draws[self.sigma_key] if self.sigma_key else 1.0

    def entry(self, stem: str, index: str = "", noun: str = "") -> Entry:
        name = stem + self.owner.suffix
        kind = _SHRINKAGE._replace(name=stem, noun=noun)
        return Entry(name + index, kind, name + index, name, "", "", self.owner.dpar, self.owner.resp)

    def scalars(self, stem: str, noun: str, priors: Density | Sequence[Density]) -> Scalars:
        is_vector = not isinstance(priors, Density)
        listed = [priors] if isinstance(priors, Density) else priors
        entries = [self.entry(stem, f"[{k + 1}]" * is_vector, noun) for k in range(len(listed))]
        parameters = [Parameter(entry.name, prior) for entry, prior in zip(entries, listed, strict=True)]
        return Scalars(
            f"{stem}_{self.tag}", noun.replace("(s)", "s" * is_vector), parameters, entries, is_vector
        )


def _horseshoe(
    parts: _Parts,
    df: float,
    scale_global: float,
    df_global: float,
    scale_slab: float,
    df_slab: float,
    _: float,
) -> _Built:
    """`1 / sd² = 1 / (global × local)² + 1 / (scale_slab² × slab)` (Piironen and Vehtari 2017)."""
    noun = "horseshoe's global scale(s)" + " in units of sigma" * bool(parts.sigma_key)
    unit = parts.scalars("hs_unit", noun, Density("student_t", (df_global, 0.0, scale_global), 0.0))
    slab = parts.scalars(
        "hs_slab", "horseshoe's slab(s)", Density("inv_gamma", (df_slab / 2, df_slab / 2), 0.0)
    )
    local = parts.scalars(
        "hs_local", "horseshoe's local scale(s)", [Density("student_t", (df, 0.0, 1.0), 0.0)] * parts.size
    )

    def shown(draws: Arrays) -> Iterator[Quantity]:
        yield parts.entry("hs_global").drawn(draws[unit.key] * parts.sigma(draws))

    def scales(
        unit: FloatArray, slab: FloatArray, local: FloatArray, sigma: FloatArray | float = 1.0
    ) -> FloatArray:
        free = (unit * sigma)[:, None] * local
        return free / np.sqrt(1 + free**2 / (scale_slab**2 * slab[:, None]))

    given = (
        _Auxiliary(**vars(unit), shown=shown, unit=parts.sigma),
        slab,
        _Auxiliary(**vars(local), shown=local.quantities, is_latent=True),
    )
    # From tight scales, the pilot would not find the large coefficients.
    return given, scales, {"scale_slab": scale_slab}, {local.key: max(1.0, 1 / scale_global)}


def _r2d2(parts: _Parts, mean: float, precision: float, *concentrations: float) -> _Built:
    """`sd² = share × sigma² R² / (1 - R²)` (Zhang et al. 2022). The shares are gammas over their sum."""
    if len(concentrations) not in (1, parts.size):
        raise BrmspyError(
            f"R2D2() has {len(concentrations)} values of cons_D2. Give one, or {parts.size}: one each."
        )
    r2 = parts.scalars("R2D2_R2", "R²", Density("beta", (mean * precision, (1 - mean) * precision), 0.0, 1.0))
    priors = [
        Density("gamma", (each, 1.0), 0.0) for each in concentrations * (parts.size // len(concentrations))
    ]
    weights = parts.scalars("R2D2_weight", "weight(s) by which the coefficients share R²", priors)

    def shown(draws: Arrays) -> Iterator[Quantity]:
        yield parts.entry("R2D2_tau2").drawn(parts.sigma(draws) ** 2 * draws[r2.key] / (1 - draws[r2.key]))
        shares = draws[weights.key] / draws[weights.key].sum(axis=1, keepdims=True)
        yield from (parts.entry("R2D2_phi", f"[{k + 1}]").drawn(each) for k, each in enumerate(shares.T))

    def scales(r2: FloatArray, weights: FloatArray, sigma: FloatArray | float = 1.0) -> FloatArray:
        return np.sqrt(weights * (sigma**2 * r2 / (1 - r2) / weights.sum(axis=1))[:, None])

    return (r2, _Auxiliary(**vars(weights), shown=shown, is_latent=True)), scales, {}, {}
