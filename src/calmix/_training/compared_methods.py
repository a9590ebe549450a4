"""Parse the options `methods` and `settings` of `calmix.compare`, which say what to train.

`methods` lists variants of Mixup, by name or as `Method` objects, and `settings` changes their
hyperparameters. Each method gets a label, under which the results show it. The label is the
method's name unless the user writes LABEL=NAME, as they must to try one method twice:

    methods="sk,mild=sk", settings={"mild.tau_max": 0.1}

gives Similarity Kernel Mixup ("sk") with two mixing strengths, after the baseline without mixing:

    {"none": MethodSpec("none", {}),
     "sk":   MethodSpec("sk", {}),
     "mild": MethodSpec("sk", {"tau_max": 0.1})}
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple, TypeAlias

from calmix._training.comparison import folder_name
from calmix._training.learners.methods import AUTO
from calmix._training.settings import MethodSpec
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json
from calmix._utils.messages import option, quote, quote_all
from calmix._utils.validation import check_choice
from calmix.mixing._method import Method
from calmix.mixing._mixup import NoMixup
from calmix.mixing._names import METHODS

# These limits only guard against mistaken input. A label becomes part of a folder's name.
MAX_METHODS = 50  # including the baseline
_MAX_LABEL_LENGTH = 40

# The forms of the option `methods`: "mixup,mild=sk", a list, or a dict from labels to methods.
_MethodsOption: TypeAlias = str | Sequence[str | Method] | Mapping[str, str | Method]


class _LabelledMethod(NamedTuple):
    label: str
    method: str | Method

    @property
    def is_baseline(self) -> bool:
        """Whether this is training without mixing, given by name or as an object."""
        return self.method == NoMixup.name or type(self.method) is NoMixup


def parse_compared_methods(methods: _MethodsOption, settings: Json) -> dict[str, MethodSpec]:
    """Map each label to its method and settings. The baseline comes first, listed or not."""
    entries = _attach_labels(methods)
    for entry in entries:
        if not isinstance(entry.method, Method):
            check_choice("method", entry.method, [AUTO, *METHODS])
    if not any(entry.is_baseline for entry in entries):
        entries.append(_LabelledMethod(label=NoMixup.name, method=NoMixup.name))
    if not 2 <= len(entries) <= MAX_METHODS:
        raise CalmixError(
            f"Name from 1 to {MAX_METHODS - 1} methods beside none, "
            f"as in {option('methods', 'none,mixup,sk')}."
        )
    _check_labels([entry.label for entry in entries])

    baselines = [entry for entry in entries if entry.is_baseline]
    others = [entry for entry in entries if not entry.is_baseline]
    specs = {entry.label: MethodSpec(entry.method, settings={}) for entry in baselines + others}
    # A setting for one method (LABEL.KEY) goes last, so that it overrides one for all (KEY).
    labelled_last = sorted(settings, key=lambda key: "." in key and key.split(".")[0] in specs)
    for key in labelled_last:
        _assign_setting(key, settings[key], specs)
    return specs


def _attach_labels(methods: _MethodsOption) -> list[_LabelledMethod]:
    """Give each method its label: a dict's key, the LABEL of LABEL=NAME, or else its name."""
    if isinstance(methods, Mapping):
        return [_LabelledMethod(label, method) for label, method in methods.items()]
    if isinstance(methods, str):
        methods = [text for text in methods.split(",") if text.strip()]
    entries = []
    for method in methods:
        if isinstance(method, Method):
            entries.append(_LabelledMethod(method.name, method))
        else:
            label, _, name = (text.strip() for text in str(method).rpartition("="))
            entries.append(_LabelledMethod(label or name, name))
    return entries


def _check_labels(labels: Sequence[str]) -> None:
    """Raise an error unless the labels are short text, and remain distinct as folder names.

    `folder_name` ignores case and punctuation, so "SK mild" and "sk-mild" would collide.
    """
    used_folders = set()
    for label in labels:
        folder = folder_name(label) if isinstance(label, str) else ""
        # Ignoring case can lengthen a text ("ß" becomes "ss"), which is refused too.
        is_valid = bool(folder) and len(folder) <= len(label) <= _MAX_LABEL_LENGTH
        if not is_valid:
            raise CalmixError(
                f"The label {quote(label)} must be text with a letter or digit, "
                f"of up to {_MAX_LABEL_LENGTH} characters."
            )
        if folder in used_folders:
            raise CalmixError(
                f"{quote(label)} is listed twice. Give each its own label, as in "
                f"{option('methods', 'sk,mild=sk')} with {option('settings', 'mild.tau_max=0.1')}."
            )
        used_folders.add(folder)


def _assign_setting(key: str, value: object, specs: Mapping[str, MethodSpec]) -> None:
    """Add a setting to `specs`: LABEL.KEY to one method, and KEY to every method that has it."""
    prefix, dot, unlabelled_key = key.partition(".")
    if dot and prefix in specs:
        specs[prefix].settings[unlabelled_key] = value
        return
    # The prefix is no label, so it names a setting. That is either the whole key, such as "alpha",
    # or the start of a nested one: "mixer.alpha" is the alpha of the wrapped method `mixer`.
    setting_name = prefix.replace("-", "_")
    receivers = [spec for spec in specs.values() if setting_name in _setting_names(spec.method)]
    if not receivers:
        raise CalmixError(
            f"The setting {quote(key)} fits none of {quote_all(specs)}. Write KEY for each method "
            "that has that setting, or METHOD.KEY for one."
        )
    for spec in receivers:
        spec.settings[key] = value


def _setting_names(method: str | Method) -> set[str]:
    """Return the names of a method's settings, which are the fields of its dataclass."""
    if isinstance(method, Method):
        return {field.name for field in fields(method)}
    method_class = METHODS.get(method, Method)  # "auto" has no class of its own.
    return {field.name for field in fields(method_class)}
