"""Build image models from timm's registry of named architectures, and from nowhere else.

`timm.create_model` also accepts names such as "hf-hub:..." or "local-dir:...", and arguments that
are paths of files to load. A saved calmix model holds a name and arguments, and someone else may
have written it. These functions keep it from making timm fetch or open anything that it names.
"""

from typing import Any

from torch import nn

from calmix._models.networks.pretrained import explain_backbone_errors
from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.files import Json
from calmix._utils.messages import quote, suggestion


def timm_module(name: str, arguments: Json | None = None, pretrained: bool = False) -> nn.Module:
    """Build a model in timm's registry, without its classifier.

    Args:
        name: The model's name, such as "resnet18".
        arguments: Saved arguments of the model's constructor. With these, no weights are loaded.
        pretrained: Whether to download the model's published weights.
    """
    timm_config(name)  # checks the name, and that timm is installed
    import timm

    if arguments:
        # Saved arguments bypass `create_model`, which would also accept paths of files to load.
        build = timm.models.model_entrypoint(name)
        return build(pretrained=False, **(arguments | {"num_classes": 0}))
    if not pretrained:
        return timm.create_model(name, pretrained=False, num_classes=0)
    with explain_backbone_errors(f"timm/{name}"):
        return timm.create_model(name, pretrained=True, num_classes=0)


def timm_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for a name, or raise an error if it is not registered."""
    with needs_extra("vision", f"The model timm/{name}"):
        import timm

    # A dot adds the tag of a set of weights, as in "resnet18.a1_in1k".
    known_names = timm.list_pretrained() if "." in name else timm.list_models()
    if name not in known_names:
        hint = suggestion(
            name, known_names, "timm.list_pretrained() and timm.list_models() give the names."
        )
        raise CalmixError(f"timm has no model {quote(name)}. {hint}")
    return timm.get_pretrained_cfg(name)
