"""Check by simulation the thresholds for a minimum recall or precision, and the audit's rates.

    python thresholds.py promises
    python thresholds.py multicalibration
    python thresholds.py trained
    python thresholds.py coverage

`promises` fits a calibrator and a threshold on the same rows. "Broken" is the fraction of all fits
whose true rate is below the target, which should be at most 5%. "Refused" is the fraction in which
the target is out of reach. "Flagged" is the mean fraction of the population that the other fits
flag: fewer is better for a recall, and more for a precision. The oracle knows the population. The
plain threshold is the best one whose exact binomial bound on the uncalibrated scores reaches the
target, with no allowance for weights, clusters or the search.

`multicalibration` does the same where the calibration changes the order of the rows, and
`trained` for boosted trees that `calmix.train` fits on the scores and any features.

`coverage` gives how often the 95% confidence intervals of an audit hold the true values.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np
import threshold_designs as designs
from common import make_parser, print_table
from scipy.special import bdtr, logit, ndtr
from threshold_designs import PREVALENCE, SEPARATION, Design

import calmix
from calmix._audit.groups import measure_groups
from calmix._data.predictions import Probabilities
from calmix._data.rows import Groups
from calmix._models.options import PredictOptions, RateTarget
from calmix._models.postprocessor import PostProcessor
from calmix._models.postprocessor_fitting import fit_postprocessor
from calmix._models.rate_curve_fitting import with_rate_curves
from calmix._models.tasks.classification import Classification
from calmix._utils.errors import CalmixError
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._names import CALIBRATORS
from calmix.metrics._rates import reweight_by_flag, threshold_rates

TASK = Classification("label", ["0", "1"], positive=1)
MIN_RECALL = 0.9
MIN_PRECISION = 0.7
MIN_PRECISION_AFTER_SHIFT = 0.4
# Each is a false positive rate, at whose threshold the intervals are checked.
FALSE_POSITIVE_RATES = (0.01, 0.15, 0.6)


@dataclass(frozen=True)
class Case:
    """A design and a calibrator. `prevalence` is that of the rows to which the rule is applied."""

    design: Design
    rows: int = 2000
    calibrator: str = "platt"
    prevalence: float | None = None
    is_trained: bool = False

    @property
    def title(self) -> str:
        shift = f", prevalence {self.prevalence:g}" if self.prevalence else ""
        return f"{self.design.title}, {'trained' if self.is_trained else self.calibrator}{shift}"

    @property
    def targets(self) -> list[RateTarget]:
        precision = MIN_PRECISION_AFTER_SHIFT if self.prevalence else MIN_PRECISION
        return [RateTarget("recall", MIN_RECALL), RateTarget("precision", precision)]


CASES = [
    *(Case(designs.INDEPENDENT, rows) for rows in (300, 2000, 10_000)),
    Case(designs.INDEPENDENT, 300, "isotonic"),
    Case(designs.INDEPENDENT, calibrator="isotonic"),
    Case(designs.INDEPENDENT, prevalence=0.05),
    Case(designs.TIES),
    *(Case(design) for design in designs.SAMPLING_DESIGNS),
]
MULTICALIBRATION_CASES = [Case(designs.BIASED_SEGMENT, rows) for rows in (600, 2000)]
TRAINED_CASES = [
    Case(design, 1500, is_trained=True) for design in (designs.TIES, designs.BIASED_SEGMENT)
]
CASES_BY_TABLE = {
    "promises": CASES,
    "multicalibration": MULTICALIBRATION_CASES,
    "trained": TRAINED_CASES,
}


@dataclass(frozen=True)
class Population:
    """Equally many non-events and events, in that order, and the true prevalence."""

    rows: Probabilities
    prevalence: float

    def outcome(self, is_flagged: np.ndarray, target: RateTarget) -> tuple[float, bool]:
        """Return the fraction that a rule flags, and whether it misses the target."""
        false_positive_rate, recall = is_flagged.reshape(2, -1).mean(axis=1)
        flagged = self.prevalence * recall + (1 - self.prevalence) * false_positive_rate
        if target.rate == "recall":
            return flagged, recall < target.minimum
        return flagged, self.prevalence * recall < target.minimum * flagged

    def oracle(self, risks: np.ndarray, target: RateTarget) -> float:
        """Return the fraction that the best threshold on these risks flags."""
        weight = np.where(self.rows.y == 1, self.prevalence, 1 - self.prevalence)
        _, flagged, found = running_totals(risks, self.rows.y, weight / weight.sum())
        if target.rate == "recall":
            return flagged[found >= target.minimum * found[-1]][0]
        return flagged[found >= target.minimum * flagged].max(initial=0)


def running_totals(
    risks: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct risk from the highest, and the rows and the events that reach it."""
    negated, index = np.unique(-risks, return_inverse=True)
    return -negated, np.bincount(index, weight).cumsum(), np.bincount(index, weight * y).cumsum()


def plain_threshold(sample: Probabilities, target: RateTarget) -> float | None:
    """Return the best threshold that passes an exact binomial test by itself."""
    risks, flagged, found = running_totals(sample.probs[:, 1], sample.y, np.ones(len(sample)))
    trials = (flagged if target.rate == "precision" else found[-1:]).astype(int)
    passing = risks[bdtr(trials - found, trials, 1 - target.minimum) <= 0.05]
    if not len(passing):
        return None
    return passing[0] if target.rate == "recall" else passing[-1]


def fit(sample: Probabilities, calibrator: str) -> PostProcessor:
    """Fit as `calmix.calibrate` does."""
    if sample.features:
        postprocessor, _ = fit_postprocessor(TASK, sample, calibrator)
        return postprocessor
    # These calibrators keep the order of the rows, so their thresholds need no cross-validation.
    fitted = CALIBRATORS[calibrator]().fit(sample.probs, sample.y, sample_weight=sample.weight)
    postprocessor = PostProcessor(TASK, fitted)
    calibrated = postprocessor.calibrate(sample)
    statistics = TASK.fit_statistics(calibrated, is_trained_by_calmix=False)
    postprocessor = replace(postprocessor, calibration_statistics=statistics)
    return with_rate_curves(postprocessor, sample, calibrated)


def table_of(rows: Probabilities) -> dict[str, np.ndarray]:
    """Return the columns on which a model is trained."""
    features = rows.features.columns if rows.features else {}
    return {"score": logit(rows.probs[:, 1])} | {name: x.values for name, x in features.items()}


def fit_and_predict(
    case: Case, sample: Probabilities, new_rows: Probabilities
) -> tuple[PostProcessor, Probabilities]:
    """Return what is fitted to the sample, and its final predictions for the new rows."""
    if not case.is_trained:
        postprocessor = fit(sample, case.calibrator)
        return postprocessor, postprocessor.calibrate(new_rows)
    run = calmix.train(table_of(sample) | {"label": sample.y}, target="label", model="trees")
    probs = run.predictor.predict_proba(table_of(new_rows))
    return run.predictor.postprocessor, new_rows.with_calibrated(probs)


def summarize(outcomes: list[tuple[float, bool]], trials: int) -> list[str]:
    """Format how often the promise was broken and refused, and how much was flagged."""
    if not outcomes:
        return ["n/a", "100.0%", "n/a"]
    flagged, is_broken = np.transpose(outcomes)
    fractions = (is_broken.sum() / trials, 1 - len(outcomes) / trials, flagged.mean())
    return [f"{fraction:.1%}" for fraction in fractions]


def simulate_promises(case: Case, trials: int) -> Iterator[list[str]]:
    """Yield the table's line for each target."""
    rng = np.random.default_rng(case.rows)
    design = case.design
    new_rows = design.change(rng, designs.population())
    population = Population(new_rows, case.prevalence or PREVALENCE)
    ours = {target: [] for target in case.targets}
    plain = {target: [] for target in case.targets}
    for _ in range(trials):
        sample = design.change(rng, design.draw(rng, case.rows))
        postprocessor, calibrated = fit_and_predict(case, sample, new_rows)
        for target in case.targets:
            # The plain threshold cannot allow for another prevalence.
            threshold = None if case.prevalence else plain_threshold(sample, target)
            if threshold is not None:
                plain[target].append(population.outcome(new_rows.probs[:, 1] >= threshold, target))
            arguments = {target.option_name: target.minimum, "prevalence": case.prevalence}
            options = PredictOptions(None, **arguments)
            try:
                decisions = TASK.decide(calibrated, postprocessor.calibration_statistics, options)
            except CalmixError:
                continue
            ours[target].append(population.outcome(decisions.columns["decision"] == "1", target))

    # Where there are features, the oracle has the model without its biased segment.
    best_risks = (designs.population() if new_rows.features else new_rows).probs[:, 1]
    for target in case.targets:
        plain_broken, _, plain_flagged = summarize(plain[target], trials)
        yield [
            case.title,
            f"{case.rows:,}",
            f"{target.rate} {target.minimum:g}",
            *summarize(ours[target], trials),
            f"{population.oracle(best_risks, target):.1%}",
            plain_broken,
            plain_flagged,
        ]


def print_promises(cases: list[Case], trials: int) -> None:
    header = ["Calibration set", "Rows", "Target", "Broken", "Refused", "Flagged"]
    header += ["Oracle flags", "Plain: broken", "Plain: flagged"]
    print_table(header, (line for case in cases for line in simulate_promises(case, trials)))


def true_rates(threshold: float) -> list[float]:
    """Return the population's sensitivity, specificity, PPV and NPV at a threshold."""
    cut = (logit(threshold) / 2 - logit(PREVALENCE)) / SEPARATION + SEPARATION / 2
    sensitivity = ndtr(SEPARATION - cut)
    specificity = ndtr(cut)
    flagged = PREVALENCE * sensitivity + (1 - PREVALENCE) * (1 - specificity)
    ppv = PREVALENCE * sensitivity / flagged
    return [sensitivity, specificity, ppv, (1 - PREVALENCE) * specificity / (1 - flagged)]


def simulate_coverage(design: Design, rows: int, trials: int) -> list[str]:
    """Return each rate's coverage at its worst threshold, and a group's slope's and AUROC's."""
    rng = np.random.default_rng(rows)
    non_event_risks = designs.population().probs[: designs.POPULATION_ROWS_PER_OUTCOME, 1]
    thresholds = np.quantile(non_event_risks, 1 - np.array(FALSE_POSITIVE_RATES))
    truths = [rate for threshold in thresholds for rate in true_rates(threshold)]
    truths += [0.5, ndtr(SEPARATION / np.sqrt(2))]
    is_covered = np.full((trials, len(truths)), np.nan)  # NaN where no interval is given
    for trial in range(trials):
        sample = design.draw(rng, rows)
        events = sample.events(1)
        intervals = []
        for threshold in thresholds:
            is_flagged = events.probability >= threshold
            intervals += astuple(threshold_rates(reweight_by_flag(events, is_flagged), is_flagged))
        one_group = Groups({"group": (np.zeros(len(sample), int), ["all"])})
        [group] = measure_groups(replace(sample, group=one_group), 15, miscalibrated_groups=())
        intervals += [group.risk_metrics["calibration_slope"], group.risk_metrics["auroc"]]
        for index, (interval, truth) in enumerate(zip(intervals, truths, strict=True)):
            if interval:
                is_covered[trial, index] = interval.low <= truth <= interval.high
    coverage = np.nanmean(is_covered, axis=0)
    worst_of_rates = coverage[:-2].reshape(len(thresholds), -1).min(axis=0)
    cells = [f"{value:.1%}" for value in (*worst_of_rates, *coverage[-2:])]
    return [design.title, f"{rows:,}", *cells]


def print_coverage(trials: int) -> None:
    header = ["Design", "Rows", "Sensitivity", "Specificity", "PPV", "NPV", "Slope", "AUROC"]
    cases = [(designs.INDEPENDENT, rows) for rows in (30, 100, 1000)]
    cases += [(design, rows) for design in designs.SAMPLING_DESIGNS for rows in (100, 1000)]
    print_table(header, (simulate_coverage(design, rows, trials) for design, rows in cases))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("table", choices=[*CASES_BY_TABLE, "coverage"])
    parser.add_argument("--trials", type=int, default=1000, help="the samples for each line")
    arguments = parser.parse_args()
    with suppress_warnings():
        if arguments.table == "coverage":
            print_coverage(arguments.trials)
        else:
            print_promises(CASES_BY_TABLE[arguments.table], arguments.trials)


if __name__ == "__main__":
    main()
