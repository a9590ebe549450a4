"""Turn a dataclass of options into a function's signature and docstring.

Each option is declared once, as a field `Annotated[type, flag, help]`, or `Annotated[type, help]`
if only Python offers it. `expand_options` makes the Python function from those fields, and
`cli._terminal.command` makes the command.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields
from inspect import Parameter
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from calmix._utils.errors import CalmixError

P = ParamSpec("P")
Options = TypeVar("Options")
Result = TypeVar("Result")
Instance = TypeVar("Instance")

_DOCSTRING_WIDTH = 96


class Flag(NamedTuple):
    """The form in which the command line takes an option.

    Attributes:
        type: The type that Typer parses. A list makes the flag repeatable.
        placeholder: What `--help` shows in place of the value.
        required: Whether the command needs it, even if the Python function has a default.
        positional: Whether it is given without a flag.
    """

    type: Any
    placeholder: str | None = None
    required: bool = False
    positional: bool = False


class Declared(NamedTuple):
    """One option: its Python parameter, its help text, and its flag if the command line has it."""

    parameter: Parameter
    text: str
    flag: Flag | None


def declared_options(options_class: Any) -> list[Declared]:
    """List a dataclass's options in the order in which they are documented.

    The positional ones come first, then the class's own, then those of each base from left to
    right. So a command's particular options stand above the ones that it shares.
    """
    field_by_name = {field.name: field for field in fields(options_class)}
    ordered = {}
    for base in options_class.__mro__:
        for name in inspect.get_annotations(base):
            if name in field_by_name:
                ordered[name] = field_by_name[name]
    positional_first = sorted(ordered.values(), key=lambda field: bool(field.kw_only))
    return [_declaration(field) for field in positional_first]


def _declaration(field: Field[Any]) -> Declared:
    annotated: Any = field.type
    *flags, text = annotated.__metadata__
    parameter = Parameter(
        field.name,
        Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
        default=Parameter.empty if field.default is MISSING else field.default,
        annotation=annotated.__origin__,
    )
    return Declared(parameter, text, flags[0] if flags else None)


def expand_options(
    options_class: Callable[P, Options], refused: Mapping[str, str] | None = None
) -> Callable[[Callable[[Options], Result]], Callable[P, Result]]:
    """Decorate a function of one options object, so that callers pass that object's fields.

    `refused` maps arguments that callers may expect, but that do not exist, to an error message.
    """

    def decorate(function: Callable[[Options], Result]) -> Callable[P, Result]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> Result:
            for name in kwargs:
                if refused and name in refused:
                    raise CalmixError(refused[name])
            return function(options_class(*args, **kwargs))

        _document_options(wrapper, options_class)
        return wrapper

    return decorate


def expand_method_options(
    options_class: Callable[P, Options],
) -> Callable[[Callable[[Instance, Options], Result]], Callable[Concatenate[Instance, P], Result]]:
    """Decorate a method as `expand_options` decorates a function."""

    def decorate(
        method: Callable[[Instance, Options], Result],
    ) -> Callable[Concatenate[Instance, P], Result]:
        @functools.wraps(method)
        def wrapper(self: Instance, /, *args: P.args, **kwargs: P.kwargs) -> Result:
            return method(self, options_class(*args, **kwargs))

        _document_options(wrapper, options_class)
        return wrapper

    return decorate


def _document_options(wrapper: Any, options_class: Any) -> None:
    """Replace the wrapper's last parameter with the options, and list them in its docstring."""
    options = declared_options(options_class)

    signature = inspect.signature(wrapper)
    leading = list(signature.parameters.values())[:-1]
    parameters = [option.parameter for option in options]
    wrapper.__signature__ = signature.replace(parameters=[*leading, *parameters])

    arguments = [
        textwrap.fill(
            f"{option.parameter.name}: {option.text}",
            _DOCSTRING_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for option in options
    ]
    summary, _, examples = inspect.cleandoc(wrapper.__doc__ or "").partition("\n\n")
    wrapper.__doc__ = "\n".join([summary, "", "Args:", *arguments, "", examples])
