"""Settling on one reading of a header. Where it has two, or the columns contradict it, each way on is spelled out."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from calmix._core.arrays import Array
from calmix._core.errors import Ambiguous, CalmixError, option, quote, quote_all
from calmix._core.predictions import Answers
from calmix._core.text import Categorical
from calmix._io.predictions.arrays import ANSWERS, READERS
from calmix._io.predictions.classes import among, classes_in
from calmix._io.predictions.conventions import recognise
from calmix._io.predictions.evidence import high_class, is_confidence, is_risk, rise_with
from calmix._io.predictions.header import Form, Header
from calmix._io.predictions.reading import MEANINGS, PLURALS

_MOST_READINGS = 8
_SURE = re.compile("(?i)true|truth|actual|obs|^f_|from")  # no tool calls its own answer so


def choose_form(header: Header, several: bool) -> Form:
    """The one that is named, or else the one that the header speaks for. `several` labels may apply to a row."""
    forms = _named_forms(header) or [form for form in header.forms() if form.scores or not several]
    if len(forms) > 1:
        both = {role for form in forms for role in form.columns} == {"probs", "logits"}
        what = "both logits and probabilities" if both else "more than one set of predictions"
        raise Ambiguous(f"{header.store.source} has {what}.", _readings(header, forms, several))
    if not forms:
        raise _unknown_form(header, several)
    return forms[0]


def _named_forms(header: Header) -> list[Form]:
    named, source = header.named, header.store.source
    asked = [roles for roles in READERS if named.keys() & set(roles) - {"confidence"}]
    if header.expected.form is Answers or "correct" in named or ("confidence" in named and "prediction" not in named):
        answers = header.expected.form is Answers or "correct" in named
        answers |= bool(header.having("correct")) and not header.having("prediction")
        asked = [roles for roles in asked if "confidence" not in roles]
        asked.append(ANSWERS if answers else ("prediction", "confidence"))
    if len(asked) > 1:
        first, second = (next((role for role in roles if role in named), roles[-1]) for roles in asked[:2])
        raise CalmixError(f"{option(first)} and {option(second)} name different kinds of prediction. Give one kind.")
    if not asked or len(roles := asked[0]) == 1:
        return [Form({role: named[role]}) for [role] in asked]
    options = {role: header.having(role) if role == "correct" else header.first(role) for role in roles}
    if roles == ANSWERS and not options["correct"]:  # a calibrator's new rows have none
        del options["correct"]
    for role in (role for role, columns in options.items() if len(columns) != 1):
        found = quote_all(header.store.columns, 30)
        what = "confidences" if role == "confidence" else MEANINGS[role]
        raise CalmixError(f"Name the column of {what} with {option(role)}. {source} has {found}.")
    return [Form(options)]


def _readings(header: Header, forms: list[Form], several: bool = False) -> dict[str, dict[str, str | None]]:
    def ways(form: Form) -> list[Form]:
        if several or "correct" in form.columns or "label" in header.named:
            return [form]
        return [Form({"label": [one]} | form.columns) for one in header.truths(form)[0]]

    return _spelled([way for form in forms for way in ways(form)] or forms, header)


def _spelled(forms: list[Form], header: Header) -> dict[str, dict[str, str | None]]:
    """What each form means, and the options that ask for it in place of any other."""
    readings = {}
    for form in islice(forms, _MOST_READINGS):
        parts = (
            f"{quote_all(own, 3)} as {(PLURALS if own[1:] else MEANINGS)[role]}" for role, own in form.columns.items()
        )
        dropped = dict.fromkeys(header.named.keys() - {"label"} if form.columns.keys() - {"label"} else ())
        readings[f"To read {', '.join(parts)}"] = dropped | {role: ",".join(c) for role, c in form.columns.items()}
    return readings


def _unknown_form(header: Header, several: bool) -> CalmixError:
    store = header.store
    found = quote_all(store.columns, 30) or "nothing"
    if several:
        return CalmixError(
            f"{store.source} needs a column label_<name> for each label, and either p_<name> or logit_<name>; or "
            f"name them in order with {option('label')} and {option('probs')}. It has {found}."
        )
    ends = f" Intervals in low and high need {option('level')}." if store.find("low") and store.find("high") else ""
    return Ambiguous(
        f"Cannot tell which columns of {store.source} hold predictions; it has {found}. "
        "Name them p_<class>, logit_<class>, prediction and confidence, or mean and std; or point to them with "
        f"{option('probs')}, {option('logits')}, {option('prediction')} or {option('correct')} and "
        f"{option('confidence')}, or {option('mean')} and {option('std')}. Notes above the header need "
        f"{option('skip_rows')}.{ends}",
        _readings(header, [one for one in islice(header.guesses(), _MOST_READINGS) if _is_tenable(header, one)]),
    )


def _is_tenable(header: Header, form: Form) -> bool:
    try:
        check_against_predicted(header, form, next(iter(header.truths(form)[0]), None))
    except CalmixError:
        return False
    return True


def choose_truth(header: Header, form: Form, required: bool) -> str | None:
    """Unless a truth is `required`, only a name makes a column one."""
    truths, are_named = header.truths(form)
    if "label" in header.named or not truths or not (are_named or required):
        return truths[0] if truths and are_named else None
    column, source = truths[0], header.store.source
    keeps_name = bool(form.convention and "@" in form.convention.label.split())
    if len(truths) > 1 and are_named:
        problem = f"More than one column of {source} could be the truth: {quote_all(truths)}."
    elif not are_named and not (len(truths) == 1 and keeps_name and header.is_plain(column, form)):
        problem = f"No column of {source} is named as the truth. Name it with {option('label')}."
    elif (
        not required
        or (are_named and (_SURE.search(column) or header.predictions or not form.scores))
        or not header.follows_from(column, form)
    ):
        return column
    else:
        truths += [
            one for one in header.others(form, truths) if header.fits(one, form) and not header.same(one, column)
        ]
        if len(truths) == 1 and not keeps_name:
            return column
        problem = (
            f"In every row of {source}, {quote(column)} follows from the predictions, so it may be the model's answer "
            "and not the truth."
        )
    raise Ambiguous(problem, _spelled([Form({"label": [one]}) for one in truths], header))


def check_against_predicted(header: Header, form: Form, truth: str | None) -> str | None:
    """Stop if a risk was given as a confidence, or the reverse. Returns the class that a lone risk is seen to score."""
    store, lone = header.store, form.columns.get("confidence") or form.columns.get("probs") or []
    if len(lone) != 1 or (values := store.numbers(column := lone[0])).ndim > 1:
        return None
    truth = truth or next(iter(header.having("label")), None) if "correct" in form.columns else truth
    labels = store.text(truth).levels if truth else []
    labels = labels if header.expected.form is Answers else header.expected.classes or labels
    role, answer, predicted = next(_predicted(header, form, truth, values), ("", "", None))
    if "confidence" in form.columns:
        if predicted and is_risk(values, predicted, labels):
            raise Ambiguous(
                f"{quote(column)} looks like the risk of one class, and not the confidence in the predicted class: "
                f"{quote(answer)} shows that one class is predicted wherever it is low.",
                _spelled([Form({"probs": lone})], header),
            )
        return None
    if not predicted or (labels and not among(predicted.levels, labels)):
        if (name := recognise(column)) and name.role == "confidence" and len(values) > 1 and values.min() >= 0.5:
            raise CalmixError(
                f"{quote(column)} is never under 0.5, so it looks like the confidence in the predicted class. Give it "
                f"with {option('confidence')}, and that class with {option('prediction')}. If it is one class's "
                "probability, name it p_<class>."
            )
        return None
    names_class = among(labels or predicted.levels, classes_in(lone, labels or predicted.levels))
    if (len(predicted.levels) == 2 or not names_class) and is_confidence(values, predicted, labels):
        raise Ambiguous(
            f"{quote(column)} looks like the confidence in the predicted class, and not the probability of one class: "
            f"{quote(answer)} shows that it is high whichever class is predicted.",
            _spelled([Form({role: [answer], "confidence": lone})], header),
        )
    return None if (high := high_class(values, predicted)) is None else predicted.levels[high]


def _predicted(header: Header, form: Form, truth: str | None, values: Array) -> Iterator[tuple[str, str, Categorical]]:
    """The columns that give the predicted classes, each with its role and those classes."""
    store = header.store
    for column in form.columns.get("prediction") or header.predictions:
        yield "prediction", column, store.text(column)
    if not truth:
        return
    labels = store.text(truth)
    if (column := store.find("label") or truth) != truth and among(store.text(column).levels, labels.levels):
        yield "prediction", column, store.text(column)
    if len(labels.levels) != 2:
        return
    for column in header.having("correct"):
        if (right := store.text(column).among(["0", "1"])).max() >= 0:
            codes = np.where((right < 0) | (labels.codes < 0), -1, labels.codes == right)
            yield "correct", column, labels._replace(codes=codes)
    for column in header.others(form, [truth]) if values.min() >= 0.5 else ():
        if len(store.sample.text(column).levels) == 2:  # a confidence rises with being right, in either class
            codes = store.text(column).among(labels.levels)
            if all(rise_with(values[codes == k], labels.codes[codes == k] == k) for k in (0, 1)):
                yield "prediction", column, labels._replace(codes=codes)
