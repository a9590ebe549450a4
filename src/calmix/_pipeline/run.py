"""A predictor with the evidence for it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from calmix._folders import METRICS, PREDICTIONS, REPORT, Json, PathLike, to_json, write_run
from calmix._pipeline.predictor import Predictor
from calmix._predictions import Predictions
from calmix._tables.forms import is_prediction_column
from calmix._tables.write import to_csv
from calmix.report import Report
from calmix.report._result import in_frame

_MAX_WRITTEN_CELLS = 20_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `calmix.train` and `calmix.calibrate` return. Print it for the verdict; a notebook shows the report."""

    predictor: Predictor
    report: Report
    _predictions: Predictions  # of the rows that the report scores
    _provenance: Json = field(default_factory=dict)  # the method, seed and versions

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the folder that `calmix.load` and `calmix predict` open. It appears whole, or not at all.

        Args:
            path: The folder.
            overwrite: Whether to replace a run that is already there.
        """
        predictor = self.predictor
        (model, tensors), (scorer, weights) = predictor.postprocessor.dump(), predictor.scorer.dump()
        model |= scorer | self._provenance | predictor.encoder.dump() | {"na": predictor.encoder.na}
        write_run(Path(path), model, tensors | weights | predictor.encoder.tensors(), self._files(), overwrite)

    def _files(self) -> dict[str, bytes]:
        rows = self._predictions
        files = {METRICS: to_json(self.report.to_dict()).encode(), REPORT: self.report.to_html().encode()}
        if np.size(getattr(rows, "probs", 0)) <= _MAX_WRITTEN_CELLS:
            columns = ({"row": rows.row} if rows.line is None else {"line": rows.line}) | rows.columns()
            columns |= {"weight": rows.weight, "cluster": rows.cluster}
            columns |= {end: getattr(rows, end, None) for end in ("low", "high")}
            written = {key: values for key, values in columns.items() if values is not None}
            for name, cells in rows.group.texts() if rows.group else ():
                taken = is_prediction_column(name) or name.lower() in written
                written[name if not taken else "group" if "group" not in written else f"group_{name}"] = cells
            files[PREDICTIONS] = to_csv(written)
        return files

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return in_frame(self.report.to_html())
