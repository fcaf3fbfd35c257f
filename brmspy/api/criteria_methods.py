"""The criteria as methods of a fit. Their code loads with the first call."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from brmspy.api.base import FitBase
from brmspy.storage import FileName

if TYPE_CHECKING:
    from brmspy.criteria import Dic, KFold, Loo, MarginalLikelihood, Waic


class CriteriaMethods(FitBase):
    def loo(
        self,
        *,
        group: Any = None,
        resp: str | None = None,
        moment_match: bool = False,
        reloo: bool | None = None,
        executor: Executor | None = None,
        **unknown: Any,
    ) -> Loo:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

        With `group`, a column's name or its values, each level is left out and its effects are integrated
        out. Where Pareto k is high, `moment_match` moves the draws and `reloo` refits, as it does by
        default for groups.
        """
        from brmspy.api.criteria import loo

        return loo(
            self, group=group, resp=resp, moment_match=moment_match, reloo=reloo, executor=executor, **unknown
        )

    def waic(self, *, resp: str | None = None, **unknown: Any) -> Waic:
        """The widely applicable information criterion."""
        from brmspy.api.criteria import waic

        return waic(self, resp=resp, **unknown)

    def dic(self, *, resp: str | None = None, penalty: str = "variance", **unknown: Any) -> Dic:
        """The deviance at the posterior mean plus twice `p`.

        `p` is half the deviance's variance or, with `penalty="mean"`, its mean less its value at the mean.
        """
        from brmspy.api.criteria import dic

        return dic(self, resp=resp, penalty=penalty, **unknown)

    def kfold(
        self,
        K: int | None = None,
        *,
        group: Any = None,
        folds: Any = None,
        joint: bool | str | None = None,
        resp: str | None = None,
        seed: int | None = None,
        executor: Executor | None = None,
        file: FileName | None = None,
        **unknown: Any,
    ) -> KFold:
        """Cross-validation by refitting: by default on 10 random folds, the same for any fit of these rows.

        `group` holds out whole levels, one a fold unless `K` is given, and scores each jointly unless
        `joint=False`. `folds` is "stratified" (by `group`), "grouped", "loo", a column's name, or each row's
        fold. `file` keeps the result, and the finished folds of an interrupted run.
        """
        from brmspy.api.criteria import kfold

        options = {"group": group, "folds": folds, "joint": joint, "resp": resp, "seed": seed}
        return kfold(self, K=K, executor=executor, file=file, **options, **unknown)

    def bridge_sampler(self, *, seed: int | None = None, **unknown: Any) -> MarginalLikelihood:
        """The log marginal likelihood, `.logml`, and its Monte Carlo `.error`. Priors must be proper."""
        from brmspy.api.criteria import marginal_likelihood

        return marginal_likelihood(self, seed, unknown)
