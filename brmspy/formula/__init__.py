"""Text to terms, and terms to text. No data."""

from brmspy.formula.evaluation import Evaluator, Functions, evaluate
from brmspy.formula.formula import RESPONSE_TERMS, Formula, parse_formula
from brmspy.formula.nodes import (
    Call,
    Chain,
    Constant,
    Expression,
    Name,
    Parentheses,
    Unary,
    bind,
    is_call,
    names_in,
    option,
    unwrap,
    walk,
)
from brmspy.formula.parser import parse_expression
from brmspy.formula.terms import Bar, Term, Terms, expand, indicator_coded, term_text
