site_name: brmspy
site_description: Bayesian multilevel regression for Python, as R's brms does it, on Stan
theme:
  name: readthedocs
  highlightjs: true
  hljs_languages: [r]
use_directory_urls: false

nav:
  - Getting started: index.md
  - Tutorials:
      - Reading times: tutorial-reading-times.md
      - Ratings: tutorial-ratings.md
      - Counts in ecology: tutorial-ecology.md
      - From a pilot to a sample size: tutorial-planning.md
      - From data to a paper: tutorial-paper.md
  - Coming from R: from-r.md
  - Models:
      - Formulas and data: formulas.md
      - Non-linear formulas: nonlinear.md
      - Related groups and areas: related-groups.md
      - Smooths: smooths.md
      - Gaussian processes: gaussian-processes.md
      - Families: families.md
      - Ratings, choices and shares: categories.md
      - Correlated residuals: series.md
      - Mixtures: mixtures.md
      - Responses of different families: joint-models.md
      - Missing values and measurement error: incomplete-data.md
      - Families of your own: custom-families.md
      - Priors: priors.md
      - Engines and sampler settings: engines.md
      - Several modes: modes.md
      - Likelihood fits: likelihood.md
  - Results:
      - Reading a fit: results.md
      - Predictions and hypotheses: prediction.md
      - Average effects: average-effects.md
      - Working with draws: draws.md
      - Comparing models: comparing.md
      - Pruning: pruning.md
      - Simulation and power: planning.md
      - Plots: plots.md
      - Tables and reports: reports.md
      - Multiple imputation: imputation.md
      - Saving: saving.md
  - Reference:
      - Limits: limits.md
      - API: api.md
      - How the sampling works: sampling.md
      - Validation: validation.md
      - Performance: performance.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: true
            members_order: alphabetical
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, warn_unknown_params: false, warn_missing_types: false }
            extensions: [docs/hooks.py:CompletedDocstrings]
            filters: ["!^_", "!^blocks$", "!_blocks$"]
