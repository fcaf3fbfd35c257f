"""Sampling and scoring the few structures that a search must see by MCMC."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from brmspy.criteria import Criterion
from brmspy.fitting import FitSettings, careful_settings, fit_model, run_jobs, shortfall
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import ENERGY_FRACTION_LIMIT, diagnose
from brmspy.pruning.structure import Structure
from brmspy.pruning.writing import Writer
from brmspy.storage import Checkpoint, storable

# Looser than a summary's warnings: within these, sampling error cannot move a comparison by its margin.
MOST_RHAT = 1.05
FEWEST_EFFECTIVE_DRAWS = 100
MOST_DIVERGENT_SHARE = 0.01


@storable("pruning_candidate")
@dataclass(frozen=True, eq=False)
class Candidate:
    posterior: Posterior
    trouble: str
    """How it sampled badly, or nothing."""
    first_trouble: str = ""
    """What led to a refit, if this is one."""
    score: Criterion | None = None

    @staticmethod
    def of(posterior: Posterior) -> Candidate:
        return Candidate(posterior, sampling_trouble(posterior), "")

    def remark(self, name: str) -> str:
        if not self.first_trouble:
            return f"The {name} model sampled badly ({self.trouble})." if self.trouble else ""
        settings = self.posterior.settings
        how = f"iter={settings.iter}, warmup={settings.warmup}, control={settings.control}"
        start = f"The {name} model sampled badly ({self.first_trouble}), was refitted with"
        if self.trouble:
            return f"{start} more care, and sampled badly again. The better run is kept ({self.trouble})."
        return f"{start} {how}."


def sampling_trouble(posterior: Posterior) -> str:
    found = diagnose(posterior)
    if not found.problems:
        return ""
    faults = {
        f"{found.divergences} divergences": found.divergences > MOST_DIVERGENT_SHARE * posterior.n_draws,
        f"R-hat {found.max_rhat:.2f}": not found.max_rhat <= MOST_RHAT,
        f"bulk ESS {found.min_ess_bulk:.0f}": not found.min_ess_bulk >= FEWEST_EFFECTIVE_DRAWS,
        f"E-BFMI {found.min_ebfmi:.2f}": found.min_ebfmi < ENERGY_FRACTION_LIMIT,
    }
    return ", ".join(text for text, is_present in faults.items() if is_present)


class Candidates:
    """Each structure is fitted cold from the one seed, so its draws do not depend on the search."""

    def __init__(
        self,
        maximal: Posterior,
        writer: Writer,
        settings: FitSettings,
        score: Callable[[Posterior], Criterion],
        executor: Executor | None,
        checkpoint: Checkpoint,
    ) -> None:
        self._writer, self.settings, self._score = writer, settings, score
        self._executor, self._save = executor, checkpoint.save
        self._maximal = self._writer.text(self._writer.maximal)
        self._given, self.given_settings = Candidate.of(maximal), maximal.settings
        self._found: dict[str, Candidate] = dict(checkpoint.earlier or {})

    def __getitem__(self, structure: Structure) -> Candidate:
        text = self._writer.text(structure)
        return self._found.get(text, self._given) if text == self._maximal else self._found[text]

    def sample(self, structures: Iterable[Structure]) -> None:
        """Fit those not yet fitted, and once more, with more care, those that sampled badly."""
        wanted = {self._writer.text(structure): structure for structure in structures}
        self._run(
            {
                text: partial(fit_model, self._writer.build(structure), self.settings)
                for text, structure in wanted.items()
                if text != self._maximal and text not in self._found
            },
            {},
        )
        tried = {text: self[structure] for text, structure in wanted.items()}
        self._run(
            {
                text: partial(
                    fit_model, each.posterior.model, careful_settings(self.settings, each.posterior.sampler)
                )
                for text, each in tried.items()
                if each.trouble and not each.first_trouble
            },
            tried,
        )

    def score(self, structure: Structure) -> Criterion:
        candidate = self[structure]
        assert not candidate.trouble, "A fit that sampled badly is never evidence."
        if (score := candidate.score) is None:
            score = self._score(candidate.posterior)
            self._keep(self._writer.text(structure), replace(candidate, score=score))
        return score

    def _run(self, jobs: Mapping[str, Callable[[], Posterior]], earlier: Mapping[str, Candidate]) -> None:
        def keep(text: str, posterior: Posterior) -> None:
            found = Candidate.of(posterior)
            if first := earlier.get(text):
                is_worse = found.trouble and shortfall(posterior) > shortfall(first.posterior)
                found = replace(first if is_worse else found, first_trouble=first.trouble)
            self._keep(text, found)

        if jobs:
            caption = self.settings.progress and "Pruning: sampling"
            run_jobs(jobs, self._executor, caption, keep, self.settings.cores)

    def _keep(self, text: str, candidate: Candidate) -> None:
        self._found[text] = candidate
        self._save(self._found)
