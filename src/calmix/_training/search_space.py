"""The ranges in which `calmix.tune` searches the hyperparameters of a variant of Mixup.

The project calls these hyperparameters "settings", and the variant a "method". Each setting that
can be tuned has one fixed range, whichever method it belongs to. For example, Mixup is described
as {"name": "mixup", "alpha": ...}, so its search space is `alpha` from 0.01 to 10, on a log scale.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from calmix._utils.files import Json


@dataclass(frozen=True)
class SettingRange:
    """The values of a setting that are searched, and whether they are drawn on a log scale."""

    low: float
    high: float
    log: bool


# These ranges are rules of thumb, and wide ones. Each comment says what the setting controls.
_RANGES = {
    # Similarity Kernel Mixup: the mixing strength, and how it falls with a pair's distance.
    "tau_max": SettingRange(1e-4, 10, log=True),
    "tau_std": SettingRange(0.1, 2, log=True),
    # Mixup and most of its variants: mixing weights are drawn from Beta(alpha, alpha).
    "alpha": SettingRange(0.01, 10, log=True),
    # C-Mixup: the width of the kernel that picks a partner with a similar target.
    "bandwidth": SettingRange(0.01, 10, log=True),
    # RegMixup: the weight of the loss on mixed examples.
    "eta": SettingRange(0.1, 3, log=True),
    # RankMixup: the weight of the ranking loss.
    "weight": SettingRange(0.01, 1, log=True),
    # Mixup Inference in Training ("mit"): the least difference between its two mixing weights.
    "margin": SettingRange(0.1, 0.9, log=False),
    # The method "quantile": the quantiles of distance between which pairs are mixed.
    "low": SettingRange(0, 0.45, log=False),
    "high": SettingRange(0.5, 1, log=False),
}


@dataclass(frozen=True)
class SearchSpace:
    """The settings of one method that are searched.

    Attributes:
        method_description: The method's name and all its settings before tuning, as they are saved.
        ranges: The range of each setting that is searched, under its key from `flatten_settings`.
    """

    method_description: Json
    ranges: Mapping[str, SettingRange]

    @classmethod
    def for_settings(cls, method_description: Json, keys: Sequence[str]) -> Self:
        """Return the space of the settings in `keys`, ignoring any that has no known range."""
        ranges = {}
        for key in keys:
            setting_name = key.removeprefix("mixer.")  # See `flatten_settings`.
            if setting_name in _RANGES:
                ranges[key] = _RANGES[setting_name]
        return cls(method_description, ranges)


def flatten_settings(method_description: Json) -> Json:
    """Return a method's settings under the keys that the user writes.

    Some methods wrap another, which is their setting "mixer". Its settings come first, with a
    prefix: {"eta": 1, "mixer": {"alpha": 2}} becomes {"mixer.alpha": 2, "eta": 1}.
    """
    own_settings = {key: value for key, value in method_description.items() if key != "mixer"}
    if "mixer" not in method_description:
        return own_settings
    wrapped_settings = flatten_settings(method_description["mixer"])
    return {f"mixer.{key}": value for key, value in wrapped_settings.items()} | own_settings
