"""Makes the pages render in MkDocs as they do on GitHub, and the API page as `help()` does."""

import re
from inspect import getdoc

import griffe


class CompletedDocstrings(griffe.Extension):
    """A docstring in the source lacks the shared arguments, which it gets on import."""

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        if func.docstring and "Examples:" in func.docstring.value:
            func.docstring.value = getdoc(griffe.dynamic_import(func.path))


def on_page_markdown(markdown: str, **_: object) -> str:
    """GitHub needs a bar in a table's code escaped, and MkDocs would print the backslash."""
    return re.sub(r"(?m)^\|.*", lambda row: re.sub(r"`[^`]+`", _unescaped, row[0]), markdown)


def _unescaped(code: re.Match[str]) -> str:
    return code[0].replace(r"\|", "|")
