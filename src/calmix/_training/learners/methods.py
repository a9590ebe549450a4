"""Building mixup or one of its variants (a `Method`) from the user's choice and settings.

For example, `build_method("sk", {"tau_max": 0.1}, task)` returns `SKMixup(tau_max=0.1)`. The user
may also pass a `Method` object, which is copied.

A wrapper such as RegMixup holds another method in its setting `mixer`. So the settings
{"mixer": "sk", "mixer.tau_max": 0.1} give `RegMixup(mixer=SKMixup(tau_max=0.1))`.
"""

import copy
from dataclasses import fields, replace

from calmix._models.tasks.base import Task
from calmix._training.learners.method_descriptions import is_built_in
from calmix._training.learners.task_settings import settings_for
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json
from calmix._utils.messages import option, quote
from calmix._utils.validation import check_choice
from calmix.mixing import Method
from calmix.mixing._names import METHODS, from_dict
from calmix.mixing._spaces import DistanceMixer

# The name with which the user leaves the choice of a method to the learner.
AUTO = "auto"


def build_method(method: str | Method, settings: Json, task: Task) -> Method | None:
    """Return a new method, which holds no state from another run, or None for "auto".

    Args:
        method: A method's name, or an object to copy.
        settings: The user's settings, such as {"tau_max": 0.1} or {"mixer.alpha": 2}.
        task: The classification or regression task, which supplies some defaults.
    """
    own_settings, mixer_settings = _split_settings(settings)
    if isinstance(method, Method):
        if "name" in mixer_settings:  # The user replaces the object's mixer.
            return _copy_with(
                method, own_settings | {"mixer": _new_mixer(mixer_settings, task)}, {}
            )
        return _copy_with(method, own_settings, mixer_settings)

    check_choice("method", method, [AUTO, *METHODS])
    if method == AUTO:
        if settings:
            raise CalmixError(
                f"{option('method', AUTO)} chooses its own settings. "
                f"To set {quote(next(iter(settings)))}, name a method."
            )
        return None
    if "name" in own_settings:
        raise CalmixError(f"'name' is not a setting. Name the method with {option('method')}.")

    return _build_by_name(method, own_settings, mixer_settings, task)


def _build_by_name(name: str, own_settings: Json, mixer_settings: Json, task: Task) -> Method:
    """Build a built-in method. Its mixer may be an object, a name, or left to its default.

    `from_dict` takes a config such as {"name": "regmixup", "mixer": {"name": "sk", "tau_max": 1}}.
    """
    config = _with_task_distance({"name": name} | own_settings, task)
    if mixer_settings:
        if "name" not in mixer_settings:  # The settings apply to the wrapper's default mixer.
            default_config = METHODS[name]().to_dict()
            mixer_settings = default_config.get("mixer", {}) | mixer_settings
        if isinstance(mixer_settings.get("name"), Method):
            config["mixer"] = _new_mixer(mixer_settings, task)
        else:
            config["mixer"] = _with_task_distance(mixer_settings, task)
    return from_dict(config)


def _new_mixer(mixer_settings: Json, task: Task) -> Method:
    """Build the mixer whose name or object is under "name", with the other settings applied."""
    chosen = mixer_settings["name"]
    if isinstance(chosen, Method):
        changes = {key: value for key, value in mixer_settings.items() if key != "name"}
        return _copy_with(chosen, own_settings=changes, mixer_settings={})
    return from_dict(_with_task_distance(mixer_settings, task))


def _split_settings(settings: Json) -> tuple[Json, Json]:
    """Separate a method's own settings from its mixer's.

    For example, {"mixer": "sk", "mixer.tau-max": 0.1} gives {} and {"name": "sk", "tau_max": 0.1}.
    The value of "mixer" goes under "name" even if it is a `Method` object.
    """
    own_settings: Json = {}
    mixer_settings: Json = {}
    for given_key, value in settings.items():
        key = given_key.replace("-", "_")
        prefix, _, mixer_key = key.partition(".")
        if prefix == "mixer":
            mixer_settings[mixer_key or "name"] = value
        else:
            own_settings[key] = value
    return own_settings, mixer_settings


def _with_task_distance(config: Json, task: Task) -> Json:
    """Add the task's default for how a method measures the similarity of two examples.

    Methods such as SK Mixup mix similar examples more strongly. Their setting `space` says whether
    they compare inputs, labels or embeddings. The setting `head` names the layer whose input is the
    embedding, so a user who sets it has already chosen, and nothing is added.
    """
    method_class = METHODS.get(str(config.get("name")), Method)
    if issubclass(method_class, DistanceMixer) and "head" not in config:
        task_defaults = settings_for(task).distance_arguments  # {"space": "label"} for a regression
        missing = {key: value for key, value in task_defaults.items() if key not in config}
        return config | missing
    return config


def _copy_with(method: Method, own_settings: Json, mixer_settings: Json) -> Method:
    """Copy a method, with changes to its own settings and to its mixer's.

    `replace` builds a new object from the dataclass's fields, and so drops any state of a past run.
    """
    known = {field.name for field in fields(method)}
    changed = [*own_settings, "mixer"] if mixer_settings else list(own_settings)
    for key in changed:
        if key not in known:
            raise CalmixError(f"The method {quote(method.name)} has no setting {quote(key)}.")

    if not is_built_in(method):
        # A user's class may hold attributes that are not fields. A deep copy keeps them if nothing
        # is changed. Otherwise it only keeps the new object from sharing values with the original.
        method = copy.deepcopy(method)
        if not changed:
            return method
    mixer = getattr(method, "mixer", None)
    if isinstance(mixer, Method) and "mixer" not in own_settings:
        new_mixer = _copy_with(mixer, own_settings=mixer_settings, mixer_settings={})
        own_settings = own_settings | {"mixer": new_mixer}
    return replace(method, **own_settings)
