"""Tokens to a syntax tree: formulae's parser, with R's operators and precedence."""

from collections.abc import Callable
from typing import Any

from brmspy.errors import BrmspyError
from brmspy.formula.library import ParseError, Parser, expr
from brmspy.formula.limits import MAX_CHARACTERS, MAX_NESTING
from brmspy.formula.nodes import Call, Chain, Constant, Expression, Name, Parentheses, Unary
from brmspy.formula.scanner import RScanner, syntax_error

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
