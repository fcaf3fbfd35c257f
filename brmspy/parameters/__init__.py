"""Parameters, each declared once: a key, brms's names, a shape, a prior and a place in the summary."""
