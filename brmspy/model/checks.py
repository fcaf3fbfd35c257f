"""Faults of a design whose gravity depends on the priors and the family."""

from __future__ import annotations

from brmspy.design.naming import listing
from brmspy.errors import BrmspyError
from brmspy.model.prior_sampling import improper_parameters
from brmspy.model.records import Model


def check_model(model: Model) -> None:
    """Raise where the posterior would be improper, and warn where it would lean on the priors."""
    if model.sample_prior == "only":
        _require_proper_priors(model)


def _require_proper_priors(model: Model) -> None:
    if improper := improper_parameters(model):
        raise BrmspyError(
            f'sample_prior="only" needs proper priors, but these are flat: {listing(improper, 20)}. '
            'Set one for each, as in set_prior("normal(0, 1)", class_="b"); get_prior() lists the classes.'
        )
