"""From a model and its settings to a posterior: one fit, and many at once."""

from brmspy.backends.settings import FitSettings
from brmspy.fitting.effort import careful_settings, shortfall, was_easy
from brmspy.fitting.jobs import JobError, run_jobs
from brmspy.fitting.modes import Exploration, log_masses
from brmspy.fitting.sampling import Sampling, fit_model, refit_model, sample_model
from brmspy.fitting.seeds import derive_seed

__all__ = [
    "Exploration",
    "FitSettings",
    "JobError",
    "Sampling",
    "careful_settings",
    "derive_seed",
    "fit_model",
    "log_masses",
    "refit_model",
    "run_jobs",
    "sample_model",
    "shortfall",
    "was_easy",
]
