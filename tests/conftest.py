import os

# Before NumPy loads: the workers and their chains already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["BRMSPY_BACKEND"] = "embedded"
os.environ["MPLBACKEND"] = "Agg"
