"""The role of every file, row and column of an input.

One rule holds for all of them. What is unambiguous is read. What is ambiguous is an error that names the option that
resolves it. What could change the result is skipped only on request: a column may be skipped with a note only if it
holds no number, date or vector, or is named as an id.
"""
