"""Reading and writing tables: files, cells, the fitted schema and prediction files."""
