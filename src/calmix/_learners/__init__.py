"""The two learners: a cross-validated one on vectors, and one on pixels. They know nothing of files or reports."""
