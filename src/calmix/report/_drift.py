"""The "drift" key in the JSON of `calmix predict` and `calmix monitor`.

Drift is distribution shift. Each `Difference` is one way in which new rows differ from the rows
that they are compared with. Users' programs rely on the keys, so its `size` is saved as "share".
"""

from collections.abc import Iterable

from calmix._data.drift import Difference
from calmix._models.drift import describe_difference
from calmix._utils.files import Json


def drift_to_json(differences: Iterable[Difference]) -> list[Json]:
    """Return each difference's column, kind, size and description."""
    return [
        {
            "column": difference.column,
            "kind": difference.kind,
            "share": difference.size,
            "text": describe_difference(difference),
        }
        for difference in differences
    ]
