"""The screen's choice, checked by MCMC against the previous model and the maximal one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from brmspy.criteria import Criterion
from brmspy.criteria.comparison import Difference
from brmspy.display import joined
from brmspy.fitting import FitSettings, careful_settings, fit_model, run_jobs, shortfall
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import ENERGY_FRACTION_LIMIT, diagnose
from brmspy.pruning.elimination import NO_EVIDENCE, SearchPath
from brmspy.pruning.result import Outcome
from brmspy.pruning.screen import RatioTests
from brmspy.pruning.structure import FormulaWriter, Structure
from brmspy.pruning.wording import FINAL, IDENTIFIED, INTERCEPTS, MAXIMAL, UNCORRELATED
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
        options = {"iter": settings.iter, "warmup": settings.warmup, **settings.control}
        start = f"The {name} model sampled badly ({self.first_trouble}) and was refitted with"
        if self.trouble:
            return f"{start} more care, but sampled badly again. The better run is kept ({self.trouble})."
        return f"{start} {joined(f'{option} = {value}' for option, value in options.items())}."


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


class CandidateFits:
    """Each structure is fitted cold from the one seed, so its draws do not depend on the search."""

    def __init__(
        self,
        maximal: Posterior,
        writer: FormulaWriter,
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


class Confirmation:
    """`base` is the maximal model less what the design cannot identify, which no criterion can bring back."""

    def __init__(self, trail: SearchPath, candidates: CandidateFits, base: Structure) -> None:
        self.trail, self.candidates, self.base = trail, candidates, base
        self.names = {trail.maximal: MAXIMAL}
        self.names.setdefault(base, IDENTIFIED)
        self.compared: dict[str, list[str]] = {}
        """Each proposal that was tried, in order, and the models that it could be compared with."""

    def confirm(self, tests: RatioTests) -> None:
        """Leaves the trail at the simplest proposal that holds, or at `base`."""
        trail, screened = self.trail, self.trail.structure
        previous = trail.protection.applied_to(self.base.uncorrelated())
        self.names.setdefault(previous, UNCORRELATED)
        if intercepts := self._intercepts_only():
            self.names.setdefault(intercepts, INTERCEPTS)
        self.candidates.sample([self.base, *list(self.names)[1:], screened])
        for name, proposal in self._proposals(screened):
            self.names.setdefault(proposal, name)
            self.candidates.sample([proposal])
            trail.structure = proposal
            if self._judge(name, previous, tests):
                return
        trail.structure = self.base
        if screened != self.base:
            reason = f"No simpler model was confirmed, so the {self.names[self.base]} model stands."
            trail.note("confirmation", "all that the screen removed", "restored", reason)

    def final_names(self) -> dict[Structure, str]:
        final = self.trail.structure
        others = {structure: name for structure, name in self.names.items() if structure != final}
        return self.names if final == self.trail.maximal else others | {final: FINAL}

    def _intercepts_only(self) -> Structure | None:
        """A yardstick for the reader. None where it would break a protection or lose a grouping factor."""
        structure, terms = self.base, [term for term in self.trail.terms if term.is_in(self.base)]
        for slope in (term for term in terms if term.order):
            has_intercept = any(not term.order and term.is_margin_of(slope) for term in terms)
            if slope in self.trail.protection.terms or not has_intercept:
                return None
            structure = structure.without(slope.block, slope.columns)
        return structure

    def _proposals(self, screened: Structure) -> Iterator[tuple[str, Structure]]:
        fallbacks = {
            self.base.limited_to(screened): "correlations back",
            screened.widened_to(self.base): "SDs back",
        }
        for structure in dict.fromkeys([screened, *sorted(fallbacks, key=lambda each: each.n_parameters)]):
            if structure != self.base:
                yield "screened" if structure == screened else fallbacks[structure], structure

    def _judge(self, name: str, previous: Structure, tests: RatioTests) -> bool:
        trail, proposal = self.trail, self.trail.structure
        is_unfit = self.candidates[previous].trouble or self._difference(previous, self.base).is_clear_loss
        previous = self.base if previous == proposal or is_unfit else previous
        differences = {each: self._difference(proposal, each) for each in (previous, self.base)}
        self.compared[name] = [
            self.names[each]
            for each in differences
            if not (self.candidates[each].trouble or self.candidates[proposal].trouble)
        ]
        outcome, reason, holds = self._verdict(proposal, differences)
        remarks = [
            self.candidates[proposal].remark(name),
            self.candidates[self.base].remark(self.names[self.base]),
        ]
        to_maximal = self._difference(proposal, trail.maximal)
        evidence = tests.compare(self.base, proposal)
        trail.note(
            "confirmation",
            f"the {name} model" if name == "screened" else f"the model with the {name}",
            outcome,
            " ".join(filter(None, [*remarks, reason])),
            NO_EVIDENCE if evidence.is_missing else evidence,
            model=FINAL if holds else self.names[proposal],
            elpd_diff=differences[previous].elpd,
            se_diff=differences[previous].se,
            elpd_diff_maximal=to_maximal.elpd,
            se_diff_maximal=to_maximal.se,
        )
        return holds

    def _verdict(
        self, proposal: Structure, differences: dict[Structure, Difference]
    ) -> tuple[Outcome, str, bool]:
        if self.candidates[proposal].trouble:
            return "undecided", "That is no evidence either way, so this model is not taken.", False
        known = {each: found for each, found in differences.items() if not self.candidates[each].trouble}
        listed = " and ".join(
            f"{found.elpd:+.1f} (SE {found.se:.1f}) against the {self.names[each]} model"
            for each, found in known.items()
        )
        if losses := [each for each, found in known.items() if found.is_clear_loss]:
            score = self.candidates.score(proposal)
            if score.flag or all(self.candidates.score(each).flag for each in losses):
                doubt = "but the criterion is unreliable here, so it is not taken."
                return "undecided", f"It seems to predict worse, with an elpd of {listed}, {doubt}", False
            return "rejected", f"It predicts clearly worse: its elpd is {listed}.", False
        if self.base not in known:
            rest = f" Its elpd is {listed}." if known else ""
            return "undecided", f"The two cannot be compared, so the removals rest on the screen.{rest}", True
        return "confirmed", f"It does not predict clearly worse: its elpd is {listed}.", True

    def _difference(self, structure: Structure, reference: Structure) -> Difference:
        if self.candidates[structure].trouble or self.candidates[reference].trouble:
            return Difference()
        first, second = (self.candidates.score(each).pointwise.to_numpy() for each in (structure, reference))
        return Difference.between(first, second)
