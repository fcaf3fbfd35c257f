"""The works that a methods paragraph can cite."""

_WORKS = {
    "Bürkner, 2017": (
        "Bürkner, P.-C. (2017). brms: An R package for Bayesian multilevel models using Stan. Journal of "
        "Statistical Software, 80(1), 1–28."
    ),
    "Carpenter et al., 2017": (
        "Carpenter, B., Gelman, A., Hoffman, M. D., Lee, D., Goodrich, B., Betancourt, M., Brubaker, M., "
        "Guo, J., Li, P., & Riddell, A. (2017). Stan: A probabilistic programming language. Journal of "
        "Statistical Software, 76(1), 1–32."
    ),
    "Hoffman & Gelman, 2014": (
        "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively setting path lengths in "
        "Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15, 1593–1623."
    ),
    "Meng & Wong, 1996": (
        "Meng, X.-L., & Wong, W. H. (1996). Simulating ratios of normalizing constants via a simple "
        "identity: A theoretical exploration. Statistica Sinica, 6(4), 831–860."
    ),
    "Spiegelhalter et al., 2002": (
        "Spiegelhalter, D. J., Best, N. G., Carlin, B. P., & van der Linde, A. (2002). Bayesian measures of"
        " model complexity and fit. Journal of the Royal Statistical Society B, 64(4), 583–639."
    ),
    "Vehtari et al., 2017": (
        "Vehtari, A., Gelman, A., & Gabry, J. (2017). Practical Bayesian model evaluation using "
        "leave-one-out cross-validation and WAIC. Statistics and Computing, 27(5), 1413–1432."
    ),
    "Vehtari et al., 2021": (
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021). Rank-normalization, "
        "folding, and localization: An improved R-hat for assessing convergence of MCMC. Bayesian Analysis,"
        " 16(2), 667–718."
    ),
    "Watanabe, 2010": (
        "Watanabe, S. (2010). Asymptotic equivalence of Bayes cross validation and widely applicable "
        "information criterion in singular learning theory. Journal of Machine Learning Research, 11, "
        "3571–3594."
    ),
}


def cited_in(text: str) -> list[str]:
    return [work for citation, work in _WORKS.items() if f"({citation})" in text]
