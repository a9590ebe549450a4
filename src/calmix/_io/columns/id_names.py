"""Fixed lists of the column names that mark an id, or a category that only looks like one.

A name is matched as whole words, in any letter case and with any separators, so `patientID`,
`Patient Id` and `PATIENT_ID` are the same name. Earlier words may qualify it, as in
`study_patient_id`. docs/data-checks.md describes these lists for users.
"""

import re
from itertools import product

# What follows a noun to make it an id, as in customer_no.
_ID_SUFFIXES = "id ids uid uuid guid key no nr nbr num number code ref hash name email"

# People, and what belongs to one person. All rows with the same such id are related.
_INDIVIDUALS = (
    "account acct applicant athlete borrower caller card cardholder child claimant client cust "
    "customer debtor donor driver employee family household hh learner loan member participant pat "
    "patient person player policy policyholder pt pupil respondent speaker student subj subject "
    "subscriber tenant user visitor volunteer"
)
# Names that mark an individual with no suffix. A column `loan` or `member` may be something else.
_INDIVIDUAL_NAMES = (
    "id uid pid uuid guid mrn ssn iban usubjid username email emailaddress "
    "customer participant patient respondent"
)
# Names of an individual, but also of a category or a text: a school subject, an e-mail's subject,
# a browser as the client, or a kind of user.
_UNCLEAR_NAMES = frozenset({"client", "subject", "subjectcode", "subjectname", "user"})
# Things that happen once. Rows with the same such id are about the same event.
_EVENTS = (
    "admission application claim encounter inference message order prediction req request session "
    "trace transaction txn visit"
)
# Places, organisations and kinds. They have many values, and new rows will share them.
_CATEGORIES = (
    "area branch brand category center centre channel city class clinic code country county "
    "department district hospital item location merchant model neighborhood neighbourhood postcode "
    "product region school shop site sku state store supplier town type vendor zip zipcode"
)

# This splits a name such as "studyPatientID_2" into "study", "Patient", "ID" and "2".
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def _with_suffixes(nouns: str) -> frozenset[str]:
    """Join each of the space-separated nouns to each suffix, as in "patientid"."""
    return frozenset(noun + suffix for noun, suffix in product(nouns.split(), _ID_SUFFIXES.split()))


_INDIVIDUAL_IDS = _with_suffixes(_INDIVIDUALS)
_EVENT_IDS = frozenset(noun + suffix for noun in _EVENTS.split() for suffix in ("id", "uuid"))
_CATEGORY_NAMES = _with_suffixes(_CATEGORIES) | frozenset(_CATEGORIES.split())


def names_individual(name: str) -> bool:
    """Return whether a name is that of a person's id, such as patient_id or email."""
    if may_name_individual(name):
        return False
    whole_name = "".join(split_words(name))
    return whole_name in _INDIVIDUAL_NAMES.split() or _ends_in(name, _INDIVIDUAL_IDS)


def may_name_individual(name: str) -> bool:
    """Return whether a name such as "subject" could be a person's id, or as well something else."""
    return "".join(split_words(name)) in _UNCLEAR_NAMES


def names_event(name: str) -> bool:
    """Return whether a name is that of an event's id, such as request_id."""
    return _ends_in(name, _EVENT_IDS)


def names_category(name: str) -> bool:
    """Return whether a name is that of a category with many levels, such as shop_id or postcode."""
    return _ends_in(name, _CATEGORY_NAMES)


def ends_in_id(name: str) -> bool:
    """Return whether a name's last word is "id"."""
    return split_words(name)[-1:] == ["id"]


def _ends_in(name: str, known_names: frozenset[str]) -> bool:
    """Return whether the last word, or the last two words joined, are among the known names."""
    words = split_words(name)
    return "".join(words[-1:]) in known_names or "".join(words[-2:]) in known_names


def split_words(name: str) -> list[str]:
    """Return the words of a column's name, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]
