"""Text to a syntax tree: formulae's scanner and parser, taught R's spellings, operators and precedence.

`import formulae` also imports SciPy's interpolation and optimisation, which takes longer than a small fit,
and adds a logging handler. Its syntax modules need neither and import each other relatively, so they are
loaded from its folder under another package name, whose `__init__` is empty.
"""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any, cast

from brmspy.errors import BrmspyError
from brmspy.formula.nodes import LITERALS, Call, Chain, Constant, Expression, Name, Parentheses, Unary

MAX_CHARACTERS = 20_000
MAX_NESTING = 30

_PACKAGE = "_brmspy_formulae"

_spec = ModuleSpec(_PACKAGE, loader=None, is_package=True)
_spec.submodule_search_locations = cast(ModuleSpec, find_spec("formulae")).submodule_search_locations
sys.modules[_PACKAGE] = module_from_spec(_spec)

expr: Any = import_module(f"{_PACKAGE}.expr")
Scanner: Any = import_module(f"{_PACKAGE}.scanner").Scanner
Parser: Any = import_module(f"{_PACKAGE}.parser").Parser
ParseError: Any = import_module(f"{_PACKAGE}.parser").ParseError

_NUMBER = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)L?")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_QUOTED_NAME = re.compile(r"`[^`]+`")
_R_OPERATOR = re.compile(r"\^|\|\||&|%in%|%%|%/%")
_R_KINDS = {"^": "STAR_STAR", "||": "PIPE", "&": "AND"}
_SHARED_SYMBOLS = "(),+-*/!=<>~:|"
_FIXES = {
    "$": "Name the column alone, and pass its frame as the data.",
    "`": "A name in backticks needs a closing backtick.",
    **dict.fromkeys("\"'", "This quotation mark is never closed."),
    **dict.fromkeys("−–—", "Type a plain minus sign (-)."),
    **dict.fromkeys("“”‘’", 'Type plain quotation marks (").'),
    **dict.fromkeys("∼˜～", "Type a plain tilde (~)."),
}


def syntax_error(text: str, position: int, problem: str) -> BrmspyError:
    """An error that shows the text around a position, with a caret under it."""
    start = max(0, position - 60)
    excerpt = re.sub(r"\s", " ", text[start : position + 60])
    return BrmspyError(f"{problem}\n  {excerpt}\n  {' ' * (position - start)}^")


class RScanner(Scanner):
    current: int

    def tokenise(self) -> list[Any]:
        while not self.at_end():
            self.start = self.current
            self.scan_token()
        self.start = self.current
        self.add_token("EOF")
        return self.tokens

    def add_token(self, kind: str, literal: object = None) -> None:
        super().add_token(kind, literal)
        self.tokens[-1].position = self.start

    def scan_token(self) -> None:
        character = self.peek()
        if character.isspace():
            self.advance()
        elif found := self._take(_NUMBER):
            self.add_token("NUMBER", float(found[1]))
        elif character == "." or character.isidentifier():
            self.identifier()
        elif found := self._take(_STRING):
            self.add_token("STRING", re.sub(r"""\\(["'\\])""", r"\1", found[0][1:-1]))
        elif self._take(_QUOTED_NAME):
            self.add_token("BQNAME")
        elif found := self._take(_R_OPERATOR):
            self.add_token(_R_KINDS.get(found[0], "SPECIAL"))
        elif character in _SHARED_SYMBOLS:
            super().scan_token()
        else:
            fix = _FIXES.get(character, "If it is part of a column's name, put the name in backticks.")
            raise syntax_error(self.code, self.start, f"Unexpected character {character!r}. {fix}")

    def identifier(self) -> None:
        while not self.at_end() and (self.peek() == "." or f"_{self.peek()}".isidentifier()):
            self.advance()
        word = self.code[self.start : self.current]
        self.add_token("PYTHON_LITERAL" if word in LITERALS else "IDENTIFIER", LITERALS.get(word))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.code, self.start)
        if found:
            self.current = found.end()
        return found


_PRECEDENCE = ("| ||", "&", "== != < <= > >=", "+ -", "* /", "%in% %% %/%", ":", "^ **")
_LEVEL = {operator: level for level, operators in enumerate(_PRECEDENCE) for operator in operators.split()}
_OPERAND_STARTS = ["IDENTIFIER", "NUMBER", "STRING", "BQNAME", "PYTHON_LITERAL", "LEFT_PAREN"]


class RParser(Parser):
    depth = 0

    def expression(self) -> Any:
        return self.random_effect()

    def comparison(self) -> Any:
        return self._chain(["AND"], super().comparison)

    def interaction(self) -> Any:
        return self._chain(["SPECIAL"], super().interaction)

    def unary(self) -> Any:
        """A sign binds less tightly than a power, and powers group from the right."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ParseError(f"This is nested more than {MAX_NESTING} deep. Compute it as a column instead.")
        if self.match(["PLUS", "MINUS"]):
            node = expr.Unary(self.previous(), self.unary())
        elif self.match("BANG"):
            node = expr.Unary(self.previous(), super().comparison())
        else:
            node = self.call()
            if self.match("STAR_STAR"):
                node = expr.Binary(node, self.previous(), self.unary())
        self.depth -= 1
        return node

    def primary(self) -> Any:
        if not self.check(_OPERAND_STARTS):
            raise ParseError(f"Expected a name, a number or '(', but found {self.describe_next()}.")
        return super().primary()

    def finishcall(self, callee: Any) -> Any:
        if not isinstance(callee, expr.Variable | expr.QuotedName):
            self.current -= 1
            raise ParseError("Expected an operator such as '+' before '('.")
        arguments: list[Any] = []
        while not self.match("RIGHT_PAREN"):
            if arguments and not self.match("COMMA"):
                raise ParseError(f"Expected ',' or ')', but found {self.describe_next()}.")
            arguments.append(self._argument())
        return expr.Call(callee, arguments)

    def consume(self, kind: str, message: str) -> Any:
        return super().consume(kind, f"Expected an operator or ')', but found {self.describe_next()}.")

    def describe_next(self) -> str:
        return "the end" if self.at_end() else repr(self.peek().lexeme[:40])

    def _argument(self) -> Any:
        node = self.expression()
        if isinstance(node, expr.Variable | expr.QuotedName) and self.match("EQUAL"):
            return expr.Assign(node, self.expression())
        return node

    def _chain(self, kinds: list[str], operand: Callable[[], Any]) -> Any:
        node = operand()
        while self.match(kinds):
            node = expr.Binary(node, self.previous(), operand())
        return node


def parse_expression(text: str) -> Expression:
    """Parse arithmetic in R's syntax. Nothing is evaluated."""
    return _parse(text, lambda parser: _convert(parser.expression()))


def parse_sides(text: str) -> tuple[Expression | None, Expression]:
    """The two sides of `left ~ right`. The left may be absent."""
    return _parse(text, _sides)


def _sides(parser: RParser) -> tuple[Expression | None, Expression]:
    left = None if parser.check("TILDE") else _convert(parser.expression())
    if not parser.match("TILDE"):
        raise ParseError(
            f"Expected '~' after the response, as in 'y ~ x', but found {parser.describe_next()}."
        )
    right = parser.addition()
    if parser.check("PIPE"):
        raise ParseError("A group term needs parentheses around it, as in 'y ~ x + (1 + x | g)'.")
    return left, _convert(right)


def _parse(text: str, rule: Callable[[RParser], Any]) -> Any:
    if not isinstance(text, str) or not text.strip():
        raise BrmspyError(f"Expected text such as 'y ~ x + (1 | g)', but got {text!r:.80}.")
    if len(text) > MAX_CHARACTERS:
        raise BrmspyError(f"The formula has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    parser = RParser(RScanner(text).tokenise())
    try:
        result = rule(parser)
        if not parser.at_end():
            raise ParseError(
                f"Unexpected {parser.describe_next()}. Check for a missing operator or an unmatched "
                "parenthesis; a name with spaces goes in backticks."
            )
    except ParseError as error:
        raise syntax_error(text, parser.peek().position, str(error)) from None
    return result


def _convert(node: Any) -> Expression:
    match node:
        case expr.Variable() | expr.QuotedName():
            return Name(_name(node))
        case expr.Literal():
            return Constant(node.value)
        case expr.Grouping():
            return Parentheses(_convert(node.expression))
        case expr.Unary():
            return Unary(node.operator.lexeme, _convert(node.right))
        case expr.Call():
            plain = tuple(_convert(arg) for arg in node.args if not isinstance(arg, expr.Assign))
            named = [arg for arg in node.args if isinstance(arg, expr.Assign)]
            return Call(_name(node.callee), plain, tuple((_name(a.name), _convert(a.value)) for a in named))
    return _flatten(node)


def _name(node: Any) -> str:
    return node.name.lexeme if isinstance(node, expr.Variable) else node.expression.lexeme[1:-1]


def _flatten(node: Any) -> Chain:
    level = _LEVEL[node.operator.lexeme]
    operands, operators = [], []
    while isinstance(node, expr.Binary) and _LEVEL[node.operator.lexeme] == level:
        operands.append(_convert(node.right))
        operators.append(node.operator.lexeme.replace("**", "^"))
        node = node.left
    return Chain((_convert(node), *reversed(operands)), tuple(reversed(operators)))
