"""The wording for predictions that are useless, reversed, or too good to be true.

Skill is the fraction by which a model lowers the loss of the best constant prediction. An audit
checks it because calibration alone can mislead: a model that always predicts the base rate is
perfectly calibrated, and one that is almost never wrong has probably seen the labels.
"""

from calmix._audit.skill import Loss, NoSkill, Score, SkillFinding, TooGood
from calmix.report._clauses import Statement

MATCH_TOO_CLOSELY = "match the outcomes more closely than chance allows"
TOO_GOOD_QUESTION = "Did the label leak, or was the model trained on these rows?"
TOO_GOOD_ADVICE = (
    "Before you trust any result, check that the model never trained on these rows, and that none "
    "of its inputs reveals the label."
)
NO_SKILL_ADVICE = (
    "The model does not distinguish one row from another, so do not use it to rank or select them."
)
REVERSED_ADVICE = (
    "Before anything else, check that the labels are coded as they were in training, and that "
    "each column of predictions is named for the right class."
)

_LOSS_NAMES = {
    Loss.ERROR_RATE: "error rate",
    Loss.NLL: "negative log-likelihood (NLL)",
    Loss.SQUARED_ERROR: "squared error",
}


def state_skill(skill: SkillFinding, n_rows: int) -> Statement:
    """Say that the predictions are almost perfect, look reversed, or do not beat a constant."""
    if isinstance(skill, TooGood) and skill.score is Score.OBSERVED_EXPECTED:
        detail = (
            f"The observed-to-expected ratio (O:E) is {skill.value.value:.5f}, and the calibration "
            "slope is very close to 1 too. On new data, even a calibrated model matches so closely "
            "less than once in 1,000 audits. A logistic regression does so on its own training "
            "rows, however badly it is overfitted. With very few inputs, it can also do so in "
            "cross-validation."
        )
        return Statement(subject="the predictions", predicate=MATCH_TOO_CLOSELY, detail=detail)
    if isinstance(skill, TooGood):
        detail = _describe_perfect_score(skill, n_rows)
        return Statement(subject="the predictions", predicate="are almost perfect", detail=detail)

    # The text gives the change in the loss, which is minus the reduction, so the interval's ends
    # swap. The format `z` avoids "-0.0%".
    reduction = skill.loss_reduction
    detail = (
        "Compared with one constant prediction for all rows, the model changes the "
        f"{_LOSS_NAMES[skill.loss]} by {-reduction.value:+z.1%} "
        f"(95% CI {-reduction.high:+z.1%} to {-reduction.low:+z.1%}; lower is better)."
    )
    if skill.is_reversed:
        detail = f"The predictions are clearly higher where they should be lower. {detail}"
        return Statement(subject="the predictions", predicate="look reversed", detail=detail)
    return Statement(predicate=f"is {no_better_than(skill)}", detail=detail)


def _describe_perfect_score(skill: TooGood, n_rows: int) -> str:
    """Return a sentence with the score that is suspiciously high."""
    if skill.score is Score.ACCURACY:
        return f"The model is correct in {skill.correct_rows:,} of {n_rows:,} rows."
    if skill.score is Score.AUROC:
        return f"The area under the ROC curve (AUROC) is {skill.value.value:.4f}."
    return f"The predictions explain {skill.value.value:.3%} of the variance of the target."


def no_better_than(skill: NoSkill) -> str:
    """Return the phrase that names the constant prediction which a model does not beat."""
    if skill.loss is Loss.SQUARED_ERROR:
        return "no better than always predicting the mean"
    return "no better than always predicting the base rate"
