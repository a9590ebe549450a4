"""The old location of `binary_class`. Delete this file once nothing imports it."""

from calmix._audit.search.class_sums import binary_class  # noqa: F401 MOVED
