"""The one reader of predictions, for files, data frames and arrays."""
