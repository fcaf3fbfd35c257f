"""What either engine raises when a run fails, in the same words."""

from brmspy.errors import BrmspyError


class SamplingError(BrmspyError):
    """The engine stopped without draws. The message says why.

    Examples:
        >>> try:
        ...     fit.update(chains=1)
        ... except bp.SamplingError as error:
        ...     print(error)
    """


class BuildError(SamplingError):
    """The embedded engine cannot build this program. CmdStan may."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The embedded engine could not build this model; try backend='cmdstan'. {self.reason}"


class StartError(SamplingError):
    """A chain found no point of finite density to start from."""


class ShortWarmupError(Exception):
    """The short warm-up will not do, so Stan's own must run. No user sees this."""


def start_error(reason: str) -> StartError:
    return StartError(
        "A chain could not start, because the model gives its starting values no probability. Check that "
        "the priors, their bounds and the link allow the data, or pass other starting values: init=0, "
        f"init='random' or a dict of values. Stan said: {reason.strip()}"
    )


def sampling_error(reason: str) -> SamplingError:
    if "initialization failed" in reason.lower():
        return start_error(reason)
    return SamplingError(
        f"Sampling failed. Check that every parameter has data or a proper prior. Stan said: {reason.strip()}"
    )
