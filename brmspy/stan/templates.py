"""The one Jinja environment through which all Stan text is made, and the functions that programs call."""

import re
from functools import cache, lru_cache
from importlib.resources import files
from textwrap import indent
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_FILES = (
    "effects",
    "copula",
    "likelihood",
    "distributions",
    "coordinates",
    "integration",
    "mixtures",
    "series",
    "processes",
    "algebra",
)
_DEFINITION = re.compile(r"^\w+ (\w+)\(", re.MULTILINE)
_CALL, _COMMENT = re.compile(r"(\w+)\("), re.compile(r"//.*")


@cache
def environment() -> Environment:
    return Environment(
        loader=PackageLoader("brmspy.stan_templates", "."),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
        auto_reload=False,
    )


def render(name: str, /, **context: Any) -> str:
    """The text of the template at `name`, a path under `stan_templates/`."""
    return environment().get_template(name).render(context)


def macros(name: str, /, **options: Any) -> Any:
    """What the template at `name` defines."""
    template = environment().get_template(f"{name}.stan.j2")
    return template.make_module(options) if options else template.module


def render_program(name: str, /, **context: Any) -> str:
    return _with_functions(render(name, **context), context["likelihood"].functions)


@lru_cache(maxsize=128)
def _with_functions(program: str, own: str) -> str:
    """The program, with a functions block before its data block if it needs one."""
    definitions = indent("\n\n".join(filter(None, [own, *definitions_for(program)])), "  ")
    block = f"functions {{\n{definitions}\n}}\n" if definitions else ""
    return program.replace("data {\n", block + "data {\n", 1)


def definitions_for(text: str) -> list[str]:
    """Those of our functions that the text needs, in the order of `_library`."""
    library, needed, callers = _library(), set[str](), [text]
    while callers:
        called = (library.keys() - needed) & set(_CALL.findall(_COMMENT.sub("", callers.pop())))
        needed |= called
        callers += [library[name] for name in called]
    return [definition for name, definition in library.items() if name in needed]


@cache
def _library() -> dict[str, str]:
    """Each paragraph of the files in `functions/` defines one function. The model's own come first."""
    folder = files("brmspy.stan_templates") / "functions"
    texts = ((folder / f"{name}.stan").read_text(encoding="utf-8").strip() for name in _FILES)
    paragraphs = (paragraph for text in texts for paragraph in text.split("\n\n"))
    return {_DEFINITION.findall(paragraph)[0]: paragraph for paragraph in paragraphs}
