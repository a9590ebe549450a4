"""Reading and writing tables, and the numbers, dates and text in their cells."""
