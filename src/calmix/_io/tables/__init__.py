"""Reading and writing tables, and the numbers, dates and text in their cells.

`read` is the entry point. It opens a file (`formats`), passes it to the one parser of its format
(`delimited`, `json_lines`, `columnar`, `parquet_folders` or `workbooks`), finds the header among
the rows of a CSV file or a sheet (`header` and `layout`), and returns a `Table`. A table's cells
become numbers or dates only when a caller asks for them as such (`column_numbers`, `dates` and
`lists`).
"""
