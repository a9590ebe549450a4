"""The `calmix train` command that trains a model with the best settings that a tuning found.

`calmix tune` searches for the settings of a mixing method, such as Mixup's `alpha`. Its report
gives a command to copy, which repeats the tuning's options for the data and the model:

    calmix train data.csv --target y --method mixup --set alpha=0.4 --seed 0 --out tuned/best
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from calmix._training.search_space import flatten_settings
from calmix._training.tuning import TuningResult
from calmix._utils.arguments import declared_options
from calmix._utils.files import Json
from calmix._utils.messages import as_flag
from calmix._utils.text import path_argument, shell_command, to_text

if TYPE_CHECKING:
    from calmix._training.options import TuneOptions


def train_command(options: "TuneOptions", fixed_settings: Json, result: TuningResult) -> str | None:
    """Return the command that trains the best trial's model again.

    Args:
        options: The options of the tuning.
        fixed_settings: The method's settings that the user set, and that were not searched.
        result: The trials and the search space.

    Returns:
        The command, or None if the data or the method exist only in memory.
    """
    from calmix.mixing._method import Method

    method = result.space.method_description
    all_settings = flatten_settings(method)
    # A command line can only name files and built-in methods, not Python objects.
    is_in_files = options.data_path and isinstance(options.test, str | os.PathLike | None)
    uses_custom_class = any(key.endswith("class") for key in all_settings)
    if not is_in_files or uses_custom_class:
        return None
    if any(isinstance(value, Method) for value in (options.method, *fixed_settings.values())):
        # A `Method` object may differ from the defaults in any setting, so give them all.
        fixed_settings = {
            key: value for key, value in all_settings.items() if key != "name" and value is not None
        }

    words = ["calmix", "train", path_argument(options.data), *_data_flags(options)]
    is_frozen_by_default = options.freeze is None and not options.asks_to_fine_tune
    if options.text and is_frozen_by_default:  # `train` would fine-tune, and the trials did not.
        words.append(as_flag("freeze", True))
    words += ["--method", method["name"]]
    for setting in setting_words({**fixed_settings, **result.best.settings}):
        words += ["--set", setting]
    words += ["--seed", str(options.seed), "--out", path_argument(Path(options.out, "best"))]
    return shell_command(words)


def _data_flags(options: "TuneOptions") -> list[str]:
    """Return command-line flags for the data and model options that differ from the defaults."""
    from calmix._training.data_options import DataOptions

    words = []
    for parameter, _, flag in declared_options(DataOptions):
        name = parameter.name
        setting = getattr(options, name)
        is_python_only = not flag
        if is_python_only or name in ("data", "out", "accelerator") or setting == parameter.default:
            continue
        values = setting if isinstance(setting, tuple) else (setting,)
        for value in values:  # An option with several values repeats its flag.
            if isinstance(value, bool):
                words.append(as_flag(name, value))
            else:
                words += [as_flag(name, None), str(value)]
    return words


def setting_words(settings: Mapping[str, object]) -> list[str]:
    """Write each setting as KEY=VALUE, such as "alpha=0.4"."""
    words = []
    for key, value in settings.items():
        text = ",".join(value) if isinstance(value, list | tuple) else to_text(value)
        words.append(f"{key}={text}")
    return words
