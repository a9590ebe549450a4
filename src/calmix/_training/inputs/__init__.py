"""The kinds of data that calmix trains on, images and tables, and the choice between them.

An `InputKind` reads one kind of data and encodes it for training. `load_data` asks each kind in
turn whether it claims the user's data, and reads them with the first that does.

To add a kind, write a package that defines an `InputKind`, and list it in `KINDS`.
"""

from calmix._io.tables.read import read_table
from calmix._training.inputs.base import InputKind, LoadedData
from calmix._training.inputs.images import ImageFiles
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables import Tables

# The first kind that claims the data reads them. The last kind claims any table.
KINDS: list[InputKind] = [
    ImageFiles(),
    Tables(),
]


def load_data(request: TrainingRequest) -> tuple[InputKind, LoadedData]:
    """Read the data with the first kind that claims their path or, failing that, their table."""
    options = request.options
    for kind in KINDS:
        if options.data_path and kind.claims_path(options.data_path):
            return kind, kind.read(request, None)
    # Read the data as a table, and drop any row of totals, which is not an example. The table may
    # hold features or the paths of images, so ask each kind again.
    table = request.drop_totals(read_table(options.data, options))
    kind = next(kind for kind in KINDS if kind.claims_table(table, request))
    return kind, kind.read(request, table)
