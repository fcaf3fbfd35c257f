import sys

import pytest

MAKEFILE = """CMDSTAN_VERSION := {version}
%: %.stan
\t@echo started >> builds
\t@if grep -q slow $<; then (touch $$TMPDIR/half-built; exec sleep 600); fi
\t@if grep -q broken $<; then echo 'cc1plus: out of memory'; exit 1; fi
\tcp $< $@
"""


@pytest.fixture
def fake_cmdstan(tmp_path, monkeypatch):
    """Makes a CmdStan whose compiler copies the program, on a machine that has no other."""
    for name in ("CMDSTAN", "CONDA_PREFIX", "BRMSPY_BACKEND", "MAKE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CXX", "true")
    monkeypatch.setenv("BRMSPY_CACHE", str(tmp_path / "mes modèles"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "python"))

    def install(where="cmdstan", version="2.39.0"):
        folder = tmp_path / where
        folder.mkdir(parents=True)
        (folder / "makefile").write_text(MAKEFILE.format(version=version))
        return folder

    return install
