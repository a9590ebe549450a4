"""What each tool calls its columns, and what a column's name therefore says about its role.

A *role* is what a column holds, such as "label" (the observed truth), "prediction" (the predicted
class) or "probs". A `Convention` has one tool's names for the roles, as *templates* with wildcards.
The readers of prediction files call `recognise` on each column's name. For ".pred_cat", it finds
the template ".pred_*" of tidymodels, and so the role "probs" and the class "cat".

To support a new tool, add an entry to `CONVENTIONS` and a row to the table in docs/files.md.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

# The roles of *scores*: a classifier's outputs for each class.
SCORE_ROLES = ("probs", "logits", "logprobs")
# In a multi-label task, the column label_cat says whether the label cat applies to a row.
LABEL_PREFIX = "label_"
# The columns that calmix may write to predictions.csv beside the labels and the predictions.
DESIGN_COLUMNS = ("weight", "cluster", "low", "high", "level", "follow_up", "horizon")
# The usual names of a statistical test's p-value, which resemble p_<class>.
P_VALUE_NAMES = ("p_value", "p_values", "p_val", "p_vals", "p_adj", "p_adjusted", "p_val_adj")
# In a name such as logprob_sum, these words summarise a language model's answer. They are taken
# for classes only if they occur as labels.
LOGPROB_SUMMARIES = frozenset(
    {"sum", "total", "mean", "avg", "min", "max", "answer", "chosen", "pred", "prediction", "top"}
)

# The fields of a `Convention` that hold templates.
_TEMPLATE_ROLES = (
    "label",
    "prediction",
    "probs",
    "confidence",
    "logits",
    "logprobs",
    "mean",
    "std",
)
# The regular expression for each wildcard. The groups' names are fields of `ColumnName`.
_WILDCARDS = {
    "*": "(?P<class_name>.+)",
    "#": r"(?P<class_name>-?\d+)",
    "@": "(?P<target>.+)",
}


@dataclass(frozen=True, eq=False)
class Convention:
    """The names that one tool gives to the columns of each role.

    Each role has templates, separated by spaces, which match in any letter case. In a template,
    `*` stands for a class, `#` for a class that is a whole number, and `@` for the *target*: the
    name that the label column had in training. A column of scores with no class in its name holds
    one class's score, or a list of scores in each row.

    For example, with the target Late, "F_@" matches F_Late, and "@" alone stands for the column
    Late itself. A `confidence` is the probability of the predicted class, and `mean` and `std` are
    a regression's.
    """

    tool: str
    label: str
    probs: str
    prediction: str = ""
    confidence: str = ""
    logits: str = ""
    logprobs: str = ""
    mean: str = ""
    std: str = ""

    @property
    def keeps_target_name(self) -> bool:
        """Whether the tool leaves the truth under the name that it had in training."""
        return "@" in self.label.split()


# scikit-learn writes no files, so these are the names that its users choose. Each may stand alone
# or take a class: prob, prob_cat, prob_class_cat or prob1.
_PROBABILITY_STEMS = (
    "prob proba probs probability probabilities y_prob y_proba y_pred_prob y_pred_proba y_score "
    "pred_prob pred_proba pred_probs predict_proba predicted_prob predicted_proba "
    "predicted_probability risk"
)
_PROBABILITY_TEMPLATES = [
    f"{stem} {stem}_* {stem}_class_* {stem}#" for stem in _PROBABILITY_STEMS.split()
]

CALMIX = Convention(
    "calmix",
    label="label",
    prediction="prediction",
    probs="p_*",
    confidence="confidence",
    logits="logit_*",
    logprobs="logprob_*",
    mean="mean",
    std="std",
)
# Each column of probabilities has just the name of its class, such as "cat". Any name matches "*",
# so `recognise` skips this convention, and `label_named_scores.py` finds such columns by value.
BARE_CLASS_NAMES = Convention("AutoGluon", label="@", probs="*")
CONVENTIONS = (
    CALMIX,
    Convention(
        "scikit-learn",
        label=(
            "y_true true true_label true_class truth ground_truth actual observed outcome y y_test "
            "y_val labels"
        ),
        prediction="y_pred y_hat predicted pred_label pred_class predicted_label predicted_class",
        probs=" ".join([*_PROBABILITY_TEMPLATES, "*_prob *_proba *_probability"]),
        confidence="conf @_confidence",
        logits="logit logits",
        logprobs="logprobs",
        std="y_std",
    ),
    Convention(
        "SAS",
        label="@ F_@ _FROM_",
        prediction="I_@ _INTO_ EM_CLASSIFICATION",
        probs="P_* IP_* EM_EVENTPROBABILITY",
        confidence="EM_PROBABILITY",
    ),
    Convention("caret", label="obs", prediction="pred", probs="*"),
    Convention("tidymodels", label="@ truth", prediction=".pred_class", probs=".pred_*"),
    Convention("H2O", label="@", prediction="predict", probs="p# *"),
    Convention("PMML", label="@", prediction="predicted_@", probs="probability(*)"),
    Convention("Spark", label="label", prediction="prediction", probs="probability"),
    Convention(
        "PyCaret",
        label="@",
        prediction="prediction_label",
        probs="prediction_score_* Score_*",
        confidence="prediction_score",
    ),
    BARE_CLASS_NAMES,
    Convention(
        "mljar", label="target", prediction="label", probs="prediction_* prediction_0_for_@_1_for_*"
    ),
)


@dataclass(frozen=True)
class ColumnName:
    """The meaning of a column's name.

    Attributes:
        convention: The convention that the name follows.
        role: The role that this convention gives to the column.
        template: The template that the name matches.
        class_name: The class that the name mentions, if any.
        target: The target's name, if the name mentions it.
    """

    convention: Convention
    role: str
    template: str
    class_name: str = ""
    target: str = ""


def _compile(template: str) -> re.Pattern[str]:
    """Turn a `Convention`'s template into a regular expression."""
    if any(wildcard in template for wildcard in _WILDCARDS):
        replacements = _WILDCARDS
    elif template.startswith("_"):  # SAS's names, such as _INTO_, must match exactly.
        replacements = {}
    else:  # The template y_true also matches "y true", "y.true", "y-true" and "ytrue".
        replacements = {"_": "[ ._-]?"}
    pattern = "".join(replacements.get(char, re.escape(char)) for char in template)
    comment_mark = "(?:# ?)?"  # numpy.savetxt starts its header with "# ".
    return re.compile(comment_mark + pattern, re.IGNORECASE | re.DOTALL)


def _templates_by_priority() -> list[ColumnName]:
    """List the templates: calmix's own first, and then those with the most literal characters.

    `recognise` takes the first that matches. So prob_class_cat is read by "prob_class_*" as the
    class cat, and not by "prob_*" as a class class_cat.

    Each is a `ColumnName` whose class and target `recognise` has yet to fill in. A template that is
    only a wildcard would match every name, and is left out.
    """
    names = [
        ColumnName(convention, role, template)
        for convention in CONVENTIONS
        for role in _TEMPLATE_ROLES
        for template in getattr(convention, role).split()
        if template not in _WILDCARDS
    ]

    def priority(name: ColumnName) -> tuple[bool, int]:
        literal_length = sum(char not in _WILDCARDS for char in name.template)
        return name.convention is not CALMIX, -literal_length

    return sorted(names, key=priority)


_PATTERNS = [(name, _compile(name.template)) for name in _templates_by_priority()]


@lru_cache(2**15)  # enough for the widest table that can be read
def recognise(column: str) -> ColumnName | None:
    """Return what the column's name says, or None if it follows no convention."""
    for name, pattern in _PATTERNS:
        match = pattern.fullmatch(column)
        if match:
            return ColumnName(name.convention, name.role, name.template, **match.groupdict())
    return None


def is_usual_label_name(column: str) -> bool:
    """Return whether the name marks the truth in any file, as y_true does and F_Late does not."""
    name = recognise(column)
    return name is not None and name.role == "label" and not name.target


def is_prediction_column(column: str) -> bool:
    """Return whether the name is one that calmix writes, such as label, confidence or p_cat."""
    name = recognise(column)
    # calmix reads columns logprob_<class>, but never writes them.
    return name is not None and name.convention is CALMIX and name.role != "logprobs"


def class_in(column: str) -> str:
    """Return the class in the name, such as "cat" in p_cat, or else the whole name."""
    name = recognise(column)
    if name and name.class_name:
        return name.class_name
    return column
