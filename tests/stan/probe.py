"""Looking into a program at chosen unconstrained points, on the embedded engine."""

import stanli

from brmspy.backends.embedded import _compile as compiled
from brmspy.backends.encoding import locate_variables, to_json
from brmspy.backends.native import column_names


def bound(program):
    return stanli.Model(mir=compiled(program.code), data=to_json(program.data).decode())


def dimension(program):
    return bound(program).n_unconstrained


def gradient_at(program, point):
    return bound(program).log_prob_grad(point)[1]


def draws_at(program, points):
    """One chain a point, with a step too short to leave it."""
    model = bound(program)
    fit = model.sample(
        chains=len(points),
        inits=points,
        warmup=0,
        samples=1,
        step_size=1e-200,
        adapt_engaged=False,
        max_depth=1,
        refresh=0,
    )
    spans = locate_variables(column_names(model), program.outputs)
    return program.read({name: span.extract(fit.draws()) for name, span in spans.items()})
