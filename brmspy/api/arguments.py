"""Checks of keywords, with what to do in place of those that brms and its relatives have and brmspy lacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from inspect import signature

from brmspy.errors import BrmspyError, did_you_mean

_ALL_KEPT = "Leave it out: every draw that any criterion needs is always kept."
_OWN_STAN = "To add Stan code, take the program from stancode() and its data from standata(), and edit them."
_ADVICE = {
    "adapt_delta": "Pass control={'adapt_delta': 0.95}.",
    "algorithm": "brmspy always samples by NUTS. For a quick approximation, use lmer() or glmer().",
    "autocor": "Autocorrelated residuals are not supported. Consider a lagged predictor, or s(time).",
    "cov_ranef": "Known covariances of group effects are not supported. Use a term such as (1 | g).",
    "data2": "Put every variable in data. Covariance matrices and other objects beside it are not supported.",
    "draws": "Pass iter=, which counts the warm-up too, and warmup=.",
    "drop_unused_levels": "Leave it out: a predictor's levels that have no rows are always dropped.",
    "empty": "To see a model without fitting it, call stancode(), standata() or get_prior().",
    "file_compress": "Leave it out: saved fits are not compressed.",
    "file_refit": "Leave it out: file= refits whenever something that affects the fit changed. "
    "To force a refit, delete the file; never to refit, open it with load().",
    "fit": "Call fit.update(...). Compiled programs are cached and reused in any case.",
    "future": "Pass cores= to run chains in parallel. kfold() and prune() take executor=.",
    "inits": "Pass init=.",
    "knots": "Set the size of a smooth's basis in the formula, as in s(x, k=5).",
    "link": "Give the link with the family, as in family=brmsfamily('bernoulli', link='probit').",
    "max_treedepth": "Pass control={'max_treedepth': 12}.",
    "na_action": "Leave it out: rows with missing values are always dropped, and the summary counts them.",
    "normalize": "Leave it out: the log density always has its normalising constants.",
    "offset": "Put it in the formula, as in y ~ x + offset(log(exposure)).",
    "open_progress": "Pass progress=True or progress=False.",
    "opencl": "Leave it out: brmspy does not use a GPU.",
    "priors": "Pass prior=.",
    "random_seed": "Pass seed=.",
    "recompile": "Leave it out: a program is compiled only when it is not in the cache.",
    "refresh": "Pass progress=False to hide the progress bar.",
    "rename": "Leave it out: draws always have brms's names.",
    "rescor": "Give it with the formula, as in bf('mvbind(y1, y2) ~ x', rescor=True).",
    "save_all_pars": _ALL_KEPT,
    "save_mevars": _ALL_KEPT,
    "save_model": "Write the text of stancode(fit) to a file.",
    "save_pars": _ALL_KEPT,
    "save_ranef": _ALL_KEPT,
    "save_warmup": "Leave it out: warm-up draws are not kept.",
    "silent": "Pass progress=False to hide the progress bar.",
    "sparse": "Leave it out: group terms are never held as dense matrices.",
    "stan_funs": _OWN_STAN,
    "stan_model_args": "Leave it out: brmspy sets the compiler's options.",
    "stanvars": f"Write numbers straight into set_prior(). {_OWN_STAN}",
    "subset": "Select the rows first, as in data[data['region'] == 'noun'].",
    "target_accept": "Pass control={'adapt_delta': 0.95}.",
    "threads": "Pass cores= to run chains in parallel. One chain always runs on one thread.",
    "tune": "Pass warmup=.",
    "weights": "Put them in the formula, as in y | weights(w) ~ x.",
}


def refuse_unknown(
    caller: str, given: Iterable[str], known: Collection[str], advice: Mapping[str, str] = {}
) -> None:
    """`advice` is the caller's own, and comes before the general."""
    for name in given:
        if name not in known:
            key = name.replace(".", "_")
            fix = advice.get(key) or _general_advice(key, known) or did_you_mean(name, known, 0.75).strip()
            fix = fix or f"It takes: {', '.join(known)}."
            raise BrmspyError(f"{caller}() has no argument {name!r}. {fix}")


def _general_advice(name: str, known: Collection[str]) -> str:
    """Only for a caller that takes the argument which it advises, or else a formula."""
    text = _ADVICE.get(name, "")
    needed = re.search(r"Pass (\w+)=", text)
    return text if (needed[1] if needed else "formula") in known else ""


def refuse_extras(
    function: Callable, given: Collection[str], shared: Sequence[str] = (), advice: Mapping[str, str] = {}
) -> None:
    """Raise for any keyword that a function's `**` caught, unless it is among the `shared` ones."""
    if any(name not in shared for name in given):
        own = [each.name for each in signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        refuse_unknown(function.__name__, given, [*own, *shared], advice)
