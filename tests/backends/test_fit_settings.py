import json

import numpy as np
import pytest

from brmspy.backends import FitSettings
from brmspy.errors import BrmspyError


@pytest.mark.parametrize(
    ("given", "lengths"),
    [
        ({}, (200, 1000)),
        ({"thin": 5}, (200, 5000)),
        ({"iter": 3001}, (1500, 1501)),
        ({"warmup": 500}, (500, 1500)),
        ({"warmup": 0}, (0, 2000)),
        ({"iter": 1e4, "warmup": 1000, "thin": 2}, (1000, 9000)),
    ],
)
def test_iter_and_warmup_mean_what_they_mean_in_brms(given, lengths):
    sampler = FitSettings(seed=1, **given).for_sampler(200, 0.8)
    assert (sampler.warmup, sampler.draws) == lengths


def test_control_overrides_the_programs_preference():
    assert FitSettings(seed=1).for_sampler(200, 0.85).adapt_delta == 0.85
    sampler = FitSettings(seed=1, control={"adapt_delta": 0.99, "max_treedepth": 12}).for_sampler(200, 0.85)
    assert (sampler.adapt_delta, sampler.max_treedepth) == (0.99, 12)


def test_a_seed_is_drawn_only_where_none_is_given():
    assert FitSettings(seed=0).seeded().seed == 0
    assert len({FitSettings().seeded().seed for _ in range(5)}) > 1


def test_settings_survive_json():
    init = [{"b": np.arange(2.0)}, {"sigma": np.float32(2)}]
    control = {"adapt_delta": np.float64(0.9)}
    settings = FitSettings(chains=np.int64(2), init=init, control=control, progress=np.False_).seeded()
    assert FitSettings(**json.loads(json.dumps(settings.to_dict()))) == settings


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"chains": 0}, "chains must be a whole number from 1"),
        ({"chains": None}, "chains"),
        ({"chains": True}, "chains"),
        ({"iter": "2000"}, "iter"),
        ({"iter": 10.5}, "iter"),
        ({"iter": float("inf")}, "iter"),
        ({"seed": -1}, "seed"),
        ({"seed": 10**400}, "seed"),
        ({"iter": 1000, "warmup": 1000}, "Pass iter=2000"),
        ({"warmup": 3000}, "Pass iter=4000"),
        ({"iter": 10, "thin": 6}, "thin=6 exceeds"),
        ({"control": {"adapt_delt": 0.9}}, "Did you mean 'adapt_delta'"),
        ({"control": {"adapt_delta": 1}}, "between 0 and 1"),
        ({"control": {"max_treedepth": 0}}, "max_treedepth"),
        ({"control": 0.9}, "must be a dict"),
        ({"init": "zero"}, "init must be"),
        ({"init": [{}]}, "1 dicts for 4 chains"),
        ({"init": {"b": [1, np.nan]}}, "'b' must be finite"),
        ({"parameterization": "centred"}, "'auto' or 'plain'"),
        ({"backend": "cmdstanr"}, "Use 'cmdstan'"),
        ({"progress": "yes"}, "True or False"),
    ],
)
def test_bad_settings_name_the_mend(given, message):
    with pytest.raises(BrmspyError, match=message):
        FitSettings(**given)
