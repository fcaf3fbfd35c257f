"""K-fold cross-validation: one refit a fold."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.criteria.groupings import FoldPlan, as_grouping, members_of
from brmspy.criteria.integration import conditioning, group_lpd
from brmspy.criteria.pointwise import Pointwise
from brmspy.criteria.psis import log_mean_exp
from brmspy.criteria.refits import (
    HeldOut,
    Refit,
    check_refits,
    hold_out,
    refit_all,
    refit_problems,
    score_fold,
)
from brmspy.criteria.results import Criterion, shared_fields
from brmspy.criteria.scored import Scored, describe
from brmspy.design.encoded import response_name
from brmspy.display import Block, Paragraph
from brmspy.errors import BrmspyError
from brmspy.model import Model
from brmspy.posterior import Posterior
from brmspy.storage import Checkpoint, storable


@storable("kfold")
@dataclass(frozen=True, eq=False, repr=False)
class KFold(Criterion):
    """The result of `kfold`. Higher `elpd` is better."""

    name = "kfold"
    ic_name = "kfoldic"

    folds: pd.Series
    """Each row's fold."""
    seed: int
    pointwise_mcse: pd.Series
    expected: Mapping[str, pd.Series | pd.DataFrame]
    """What `fitted` gives, by response, as the formula writes it."""
    refit_problems: tuple[str, ...]

    @property
    def K(self) -> int:
        return self.folds.nunique()

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of `elpd`, for these folds, taking the scores' errors as independent."""
        return float(np.linalg.norm(self.pointwise_mcse))

    @property
    def problems(self) -> list[str]:
        return list(self.refit_problems)

    @property
    def flag(self) -> str:
        return "refits" * bool(self.refit_problems)

    def fitted(self, resp: str | None = None) -> pd.Series | pd.DataFrame:
        """Give each row's expected response under the fit that did not see it.

        Args:
            resp: Which response, if there are several.

        Returns:
            A Series; or for a response with categories, a table of their probabilities.

        Examples:
            >>> fit.kfold(K=3).fitted()
        """
        for label, values in self.expected.items():
            if resp in (label, response_name(label)) or (resp is None and len(self.expected) == 1):
                if np.isnan(values.to_numpy()).all():
                    raise BrmspyError(
                        f"The family of {label!r} gives no mean, so there are no fitted values."
                    )
                return values.copy()
        raise BrmspyError(f"resp must be one of {list(self.expected)}, not {resp!r}.")

    def _basis(self) -> str:
        return (
            f"Based on {self.K}-fold cross-validation of {self.scored.is_observed.sum()} {self.scored.noun}."
        )

    def _details(self) -> list[Block]:
        return [Paragraph(f"The Monte Carlo error of elpd_kfold is about {self.mcse:.2f}.")]


def check_folds(model: Model, plan: FoldPlan) -> None:
    """Raise or warn about folds that the model cannot do without. Call it before `cross_validate`."""
    check_refits(model, _held_out(describe(model, None, plan.grouping), plan))


def cross_validate(
    posterior: Posterior,
    plan: FoldPlan,
    seed: int,
    response: int | None = None,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
) -> KFold:
    """`checkpoint` keeps the folds as they finish, and supplies those that an earlier run finished."""
    model = posterior.model
    scored = describe(model, response, plan.grouping)
    held_out, lpd = _held_out(scored, plan), _lpd(posterior, scored, response)
    finished: dict[str, Refit] = dict(checkpoint and checkpoint.earlier or {})

    def keep(label: str, refit: Refit) -> None:
        finished[label] = refit
        if checkpoint is not None:
            checkpoint.save(finished)

    pending = {label: each for label, each in held_out.items() if label not in finished}
    refit_all(posterior, pending, partial(score_fold, response), seed, executor, keep)
    refits = {label: finished[label] for label in held_out}
    order = np.concatenate([each.units for each in held_out.values()]).argsort()
    elpd, variance = np.hstack([(each.elpd, each.variance) for each in refits.values()])[:, order]
    return KFold(
        **shared_fields(posterior, scored, "kfold", elpd, lpd - elpd),
        notes=(conditioning(model, plan.grouping),) if plan.grouping else (),
        folds=pd.Series(plan.folds, index=scored.index, name="fold"),
        seed=seed,
        pointwise_mcse=scored.series(np.sqrt(variance), "mcse_elpd_kfold"),
        expected=_expected(model, held_out, refits),
        refit_problems=refit_problems(refits),
    )


def _held_out(scored: Scored, plan: FoldPlan) -> dict[str, HeldOut]:
    folds = as_grouping("fold", plan.folds)
    firsts = slice(None) if scored.grouping is None else [rows[0] for rows in scored.grouping.members()]
    units = members_of(folds.index[firsts], len(folds.levels))
    return hold_out(scored, {f"fold {label}": some for label, some in zip(folds.levels, units, strict=True)})


def _lpd(posterior: Posterior, scored: Scored, response: int | None) -> FloatArray:
    if scored.grouping is not None:
        return group_lpd(posterior, scored.grouping, response)
    return Pointwise(posterior, response).measure(lambda chunk: [log_mean_exp(chunk)])[0]


def _expected(
    model: Model, held_out: Mapping[str, HeldOut], refits: Mapping[str, Refit]
) -> dict[str, pd.Series | pd.DataFrame]:
    order = np.concatenate([each.rows for each in held_out.values()]).argsort()
    index = model.design.data.index
    found: dict[str, pd.Series | pd.DataFrame] = {}
    for position, response in enumerate(model.responses):
        values = np.concatenate([each.expected[position] for each in refits.values()])[order]
        found[response.label] = (
            pd.Series(values, index=index, name=response.label)
            if values.ndim == 1
            else pd.DataFrame(values, index=index, columns=list(response.observations.categories))
        )
    return found
