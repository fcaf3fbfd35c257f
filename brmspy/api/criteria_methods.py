"""The criteria as methods of a fit. Their code loads with the first call."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from brmspy.api.base import FitBase
from brmspy.docstrings import documented
from brmspy.posterior.options import Names
from brmspy.storage import FileName

if TYPE_CHECKING:
    from brmspy.criteria import Dic, KFold, Lfo, Loo, MarginalLikelihood, PriorSensitivity, Waic


@documented()
class CriteriaMethods(FitBase):
    def loo(
        self,
        *,
        group: Any = None,
        resp: str | None = None,
        method: str = "auto",
        moment_match: bool | None = None,
        reloo: bool | None = None,
        max_refits: int | None = None,
        executor: Executor | None = None,
        **unknown: Any,
    ) -> Loo:
        """Estimate how well the model predicts new data, by leave-one-out cross-validation.

        The draws are reweighted by Pareto-smoothed importance sampling, in place of a refit for each row.
        Where Pareto k is too high for that, the row's group effects are integrated out, then moments are
        matched, and then the model is refitted, each within a budget.

        Args:
            group: A column's name, or a value for each row. Leave out one level at a time, with its effects
                integrated out, to score predictions for new groups.
            method: `"auto"`, or `"psis"` for importance sampling alone, as in brms.
            moment_match: True matches moments beyond the budget, and False never. It is not for groups.
            reloo: True refits for all that is still unreliable, and False for nothing.
            max_refits: The most refits to make. By default 10, or fewer for a costly fit.

        Returns:
            A `Loo`, with `.elpd` (higher is better), its standard error `.se` and `.pointwise`. `.scored_by`
            says how each row was scored, and `.high_k` lists those that are still unreliable.

        Examples:
            >>> fit.loo().scored_by.value_counts()
            >>> fit.loo(group="Subject", reloo=False).elpd
        """
        from brmspy.api.criteria import loo

        effort: dict[str, Any] = {"moment_match": moment_match, "reloo": reloo, "max_refits": max_refits}
        return loo(self, group=group, resp=resp, method=method, executor=executor, **effort, **unknown)

    def waic(self, *, resp: str | None = None, **unknown: Any) -> Waic:
        """Compute the widely applicable information criterion.

        Returns:
            A result with `.elpd`, `.se`, `.p` and `.pointwise`. `.ic` is WAIC itself, which is `-2 * elpd`.

        Examples:
            >>> fit.waic().ic
        """
        from brmspy.api.criteria import waic

        return waic(self, resp=resp, **unknown)

    def dic(self, *, resp: str | None = None, penalty: str = "variance", **unknown: Any) -> Dic:
        """Compute the deviance information criterion: the deviance at the posterior mean, plus twice `p`.

        Args:
            penalty: `"variance"` takes `p` as half the variance of the deviance. `"mean"` takes it as the
                mean deviance less the deviance at the mean.

        Returns:
            A result with `.elpd`, `.se`, `.p` and `.pointwise`. `.ic` is DIC itself, which is `-2 * elpd`.

        Examples:
            >>> fit.dic().ic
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
        """Estimate how well the model predicts new data, by refitting it without each fold of rows in turn.

        Args:
            K: The number of folds. By default 10, or with `group` alone, one for each level.
            group: A column's name, or a value for each row. Its levels are held out whole, unless `folds`
                says otherwise.
            folds: `"random"`, `"stratified"` (by `group`), `"grouped"`, `"loo"` (one for each row), a
                column's name, or each row's fold.
            joint: What is scored as one: each row (False), `"group"` or `"fold"`. By default, a held-out
                group's rows are scored together.
            seed: For the folds and the refits. It is 1 by default, so fits of the same rows share their
                folds.
            file: Keep the result here, and the finished folds of an interrupted run.

        Returns:
            A `KFold`, with `.elpd` (higher is better), its standard error `.se`, `.pointwise` and `.folds`.

        Examples:
            >>> fit.kfold(K=3)
        """
        from brmspy.api.criteria import kfold

        options = {"group": group, "folds": folds, "joint": joint, "resp": resp, "seed": seed}
        return kfold(self, K=K, executor=executor, file=file, **options, **unknown)

    def lfo(
        self,
        L: int | None = None,
        M: int = 1,
        *,
        time: Any = None,
        k_threshold: float = 0.7,
        seed: int | None = None,
    ) -> Lfo:
        """Estimate how well the model forecasts, by leave-future-out cross-validation.

        Each time is predicted from the earlier times of all series. The model is fitted to the first `L`
        times. Later ones are added by importance sampling, with a refit whenever Pareto k is too high.

        Args:
            L: How many distinct times the first forecast is given. By default half of them.
            M: How many times each forecast covers, jointly.
            time: For a model with no term such as `ar()`: a column's name, or each row's time.
            k_threshold: The Pareto k above which the model is refitted. `-math.inf` refits at every time.
            seed: For the refits. By default the fit's.

        Returns:
            An `Lfo`, with `.elpd` (higher is better), its standard error `.se`, `.pointwise` and `.refits`.
            `loo_compare` takes such results.

        Examples:
            >>> fit.lfo(L=9, time="Days").elpd
        """
        from brmspy.api.criteria import lfo

        return lfo(self, L, M, time, k_threshold, seed)

    def bridge_sampler(self, *, seed: int | None = None, **unknown: Any) -> MarginalLikelihood:
        """Estimate the log marginal likelihood, by bridge sampling. Every prior must be proper.

        Args:
            seed: For the new draws that it takes. By default the fit's.

        Returns:
            A result with `.logml` and its Monte Carlo `.error`.

        Examples:
            >>> fit.bridge_sampler().logml
        """
        from brmspy.api.criteria import marginal_likelihood

        return marginal_likelihood(self, seed, unknown)

    def prior_sensitivity(
        self, variable: Names = None, regex: bool = False, *, priors: Names = None, threshold: float = 0.05
    ) -> PriorSensitivity:
        """Find which estimates depend on the priors, by power-scaling. It needs no refit.

        Args:
            priors: The parameters whose priors to scale, such as `["b_x", "sigma"]`. By default all.
            threshold: The least sensitivity that counts.

        Returns:
            A result whose `.table` has each parameter's sensitivity to the priors and to the likelihood, and
            whose `.verdict` says what they mean. `plot` draws the scaled posteriors.

        Examples:
            >>> fit.prior_sensitivity().verdict
        """
        from brmspy.criteria import power_scale

        return power_scale(self.posterior, variable, regex, priors, threshold)
