"""A Griffe extension that makes the API reference agree with `help()`.

mkdocstrings reads source code without importing it. In the source, `train`, `audit` and the like
take a single options object: `expand_options` builds their real signatures and docstrings at import
time. This extension imports those functions and copies both.
"""

import inspect
import re
import typing

import griffe

# A doctest: a paragraph that starts with a prompt.
DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
EXPANDING_DECORATORS = ("expand_options", "expand_method_options")


class RuntimeSignatures(griffe.Extension):
    """The extension. Griffe calls its hook for each object that it finds in the source."""

    def on_module_members(self, *, mod, **_):
        """Add the functions that `calmix.nn` imports on first use, and its source lacks."""
        if mod.path != "calmix.nn":
            return
        imported = griffe.dynamic_import(mod.path)
        for name in set(imported.__all__) - set(mod.members):
            target = f"{getattr(imported, name).__module__}.{name}"
            mod.set_member(name, griffe.Alias(name, target))

    def on_instance(self, *, obj, **_):
        """Correct one object's signature and docstring."""
        if obj.is_function and any(
            decorator.callable_path.endswith(EXPANDING_DECORATORS) for decorator in obj.decorators
        ):
            copy_from_runtime(obj)
        if obj.docstring:
            # Markdown would render an unfenced prompt as nested quotations.
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


def copy_from_runtime(function):
    """Replace a function's parameters and docstring with those that it has once imported."""
    imported = griffe.dynamic_import(function.path)
    function.docstring.value = inspect.getdoc(imported)
    parameters = inspect.signature(imported).parameters.values()
    function.parameters = griffe.Parameters(*map(convert_parameter, parameters))


def convert_parameter(parameter):
    """Convert an `inspect.Parameter` to Griffe's."""
    has_default = parameter.default is not parameter.empty
    return griffe.Parameter(
        parameter.name,
        annotation=short_annotation(parameter.annotation),
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=repr(parameter.default) if has_default else None,
    )


def short_annotation(annotation):
    """Return an annotation as text, without module names."""
    if annotation is inspect.Parameter.empty:
        return None
    if isinstance(annotation, typing.ForwardRef):
        return annotation.__forward_arg__
    text = inspect.formatannotation(annotation)
    if "_SupportsArray" in text:  # NumPy's alias has been expanded into a very long union.
        return "ArrayLike"
    return re.sub(r"\b(?:\w+\.)+", "", text)
