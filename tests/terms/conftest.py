import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from jinja2 import ChoiceLoader, DictLoader

from brmspy.design.encoded import KINDS
from brmspy.stan.templates import environment

MANUAL = Path(__file__).parents[2] / "docs" / "architecture.md"


@pytest.fixture(scope="module", autouse=True)
def term_of_the_manual():
    """The recipe for a new kind of term, followed to the letter."""
    recipe = MANUAL.read_text(encoding="utf-8").partition("## Adding a kind of term")[2]
    module, template = (
        re.search(rf"```{kind}\n(.*?)```", recipe, re.DOTALL)[1] for kind in ("python", "jinja")
    )
    with pytest.MonkeyPatch.context() as patch:
        added = DictLoader({"terms/decay.stan.j2": template})
        patch.setattr(environment(), "loader", ChoiceLoader([environment().loader, added]))
        patch.setitem(sys.modules, "decay", ModuleType("decay"))
        exec(module, vars(sys.modules["decay"]))
        yield
        del KINDS["decay"]
