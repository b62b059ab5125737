"""What `inspect.signature` and `help` show of a definition."""

import keyword
from inspect import Parameter, Signature

from tilebasic.syntax import ast
from tilebasic.syntax.headings import description_of, header_of


class _Written(str):
    """A default that is worked out at the call, shown as the source has it."""

    __repr__ = str.__str__


def python_signature(node: ast.Definition) -> Signature:
    parameters = [
        Parameter(_python_name(p.name), Parameter.POSITIONAL_OR_KEYWORD, default=_default(p))
        for p in node.parameters
    ]
    # Unlike Python's, a parameter with no default may follow one that can be left out.
    return Signature(parameters, __validate_parameters__=False)


def _python_name(name: ast.Name) -> str:
    """Names ignore case, so one that Python reserves has another spelling."""
    text = name.text.rstrip("$%")
    return text.upper() if keyword.iskeyword(text) else text


def _default(parameter: ast.Parameter) -> object:
    match parameter.default:
        case None:
            return None if parameter.is_out and parameter.extents != () else Parameter.empty
        case ast.Number(value=value) | ast.String(value=value):
            return value
        case ast.Unary(op="-", operand=ast.Number(value=number)):
            return -number
        case ast.Name(key="TRUE" | "FALSE" | "NONE" as key):
            return {"TRUE": True, "FALSE": False}.get(key)
    return _Written(parameter.default.span.text)


def docstring_of(node: ast.Definition) -> str:
    return "\n".join([header_of(node), "", *description_of(node)]).strip()
