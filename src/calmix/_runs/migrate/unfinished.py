"""Let this release continue work that an earlier release of calmix began.

The *work* is an interrupted `train` (a checkpoint), a `compare` (a comparison) or a `tune` (a
tuning). It is saved with a *plan*: a dict of its settings and of a hash of its data, such as
{"seed": 0, "model": "convnet", "data": "3fa9..."}. A later call may continue the work only if its
own plan is the same. After an upgrade, two things could prevent that:

- The plan is in an old file format. `upgrade_plan` and `upgrade_checkpoint_state` convert the file.
- A default has changed. Suppose that the user named no model, and the earlier release chose
  "convnet". The same command would now choose "fastnet", which the saved weights do not fit. So
  `with_earlier_defaults` and `repeat_method` fill in the earlier release's choices from the plan.

Only those recorded choices are reused, and everything else is done by the current code. If it reads
the data differently, their hash changes, and the call is refused as it would be for other data.

The file formats store a plan as follows:

1. Its settings are text, and the split of the rows is not saved. `format_1.py` deals with both.
2. Its settings are JSON values, and the split is saved.
3. The current format, in which a plan is as in format 2. If it trains a timm or Hugging Face
   network on images, it also has "recipe_version", unless a release with an older recipe wrote it.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from calmix._runs.comparison_runs import SCORES
from calmix._runs.migrate import format_1
from calmix._runs.plans import EarlierRelease, SavedPlan, study_name
from calmix._training.data_options import DataOptions
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import BACKBONE_RECIPE_VERSION
from calmix._training.settings import MethodSpec
from calmix._utils.files import Json

Options = TypeVar("Options", bound=DataOptions)


def upgrade_plan(saved: Json, request: TrainingRequest, folder: Path) -> SavedPlan:
    """Return a saved plan in the current format, noting what an earlier release has done.

    Args:
        saved: The contents of comparison.json, of tuning.json, or of a checkpoint's header.
        request: The call that wants to continue the work. Format 1 needs its data.
        folder: The folder of the work.
    """
    plan = saved["plan"] if "plan" in saved else saved["settings"]  # Old files use either key.
    has_older_recipe = _trains_a_backbone(plan) and "recipe_version" not in plan
    # Some releases rewrote an older plan in format 3, and added the key "pinned". So a file with
    # that key also belongs to work that was begun in an older format.
    pinned = saved.get("pinned", {})
    if saved["format"] >= 3 and not pinned and not has_older_recipe:
        return SavedPlan.from_json(saved)

    # A comparison has a folder runs/METHOD-SEED for each model, with scores once it is finished.
    # A tuning keeps its trials in an Optuna study, which is found again by its name.
    recorded = saved.get("earlier") or pinned  # The work may have passed through several releases.
    earlier = EarlierRelease(
        runs=sorted(scores.parent.name for scores in folder.glob(f"runs/*/{SCORES}")),
        study=recorded.get("study") or study_name(plan),
    )
    if saved["format"] >= 2:
        if has_older_recipe:  # The rest of the work follows today's.
            plan = plan | {"recipe_version": BACKBONE_RECIPE_VERSION}
        return SavedPlan(plan, earlier)

    # Format 1 saved no splits, so they are drawn again for every seed that has a run's folder.
    converted = SavedPlan(format_1.convert_plan(plan), earlier)
    request = replace(request, options=with_earlier_defaults(request.options, converted))
    begun_seeds = {int(run.name.rpartition("-")[2]) for run in folder.glob("runs/*-*[0-9]")}
    return format_1.recognise_data(converted, request, begun_seeds)


def _trains_a_backbone(plan: Json) -> bool:
    """Return whether a plan trains a model named timm/NAME or hf/NAME on pixels."""
    return "augment" in plan and "/" in plan["model"]


def upgrade_checkpoint_state(header: Json, state: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's named tensors, with any that its format lacked."""
    if header["format"] == 1:
        # "fit.steering" holds each epoch's strength of adaptive mixing, which format 1 did not
        # have. Slicing another tensor makes an empty one without importing torch.
        empty_tensor = state["fit.cost"][:0]
        return state | {"fit.steering": empty_tensor}
    return state


def with_earlier_defaults(options: Options, saved: SavedPlan | None) -> Options:
    """Fill in `freeze`, `model` and `augment` as an earlier release chose them, where unset.

    These are the options whose defaults have changed. They apply only to training a network on
    images, so for any other work `options` are returned as they are.
    """
    if saved is None or saved.earlier is None:
        return options
    trained_on_pixels = "augment" in saved.plan  # No other kind of training records it.
    if not trained_on_pixels:
        return options

    chosen: Json = {}
    if options.freeze is None:
        chosen["freeze"] = False  # The whole network was being trained, not only its last layers.
    # Any other model is named hf/NAME or timm/NAME. The plan does not hold the path of such a
    # model, so the caller must name it again.
    is_built_in_model = "/" not in saved.plan["model"]
    if options.model is None and is_built_in_model:
        chosen["model"] = saved.plan["model"]
    augment = saved.plan["augment"]  # such as {"crop": True, "flip": False, "policy": None}
    # A policy, such as "randaugment", is never a default, so the caller must name that again too.
    if options.augment in (None, "auto") and augment["policy"] is None:
        cropping = "crop-flip" if augment["flip"] else "crop"
        chosen["augment"] = cropping if augment["crop"] else "none"
    return replace(options, **chosen)


def repeat_method(
    spec: MethodSpec, saved: SavedPlan | None, label: str | None = None
) -> MethodSpec:
    """Replace the mixing method "auto" by the one that an earlier release chose for it.

    Where "auto" now adapts the mixing or leaves it off, it used to stand for SK Mixup ("sk") with
    fixed settings. If the plan records that method, it is returned, and otherwise `spec` is.

    Args:
        spec: The name and settings of the method that the caller asks for.
        saved: The plan of the work that is continued, if any.
        label: The method's label in a comparison, whose plan holds several methods.
    """
    if saved is None or saved.earlier is None or spec != MethodSpec("auto", {}):
        return spec
    chosen = saved.plan["method"] if label is None else saved.plan["methods"].get(label)
    if not isinstance(chosen, dict):  # The plan lacks the method, or has only its title.
        return spec
    is_users_own_class = "class" in chosen
    if chosen["name"] != "sk" or is_users_own_class:
        return spec
    return MethodSpec("sk", {key: value for key, value in chosen.items() if key != "name"})
