"""Makes the pages render in MkDocs as they do on GitHub."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """GitHub needs a bar in a table's code escaped, and MkDocs would print the backslash."""
    return re.sub(r"(?m)^\|.*", lambda row: re.sub(r"`[^`]+`", _unescaped, row[0]), markdown)


def _unescaped(code: re.Match[str]) -> str:
    return code[0].replace(r"\|", "|")
