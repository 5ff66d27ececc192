"""Judge a start by the measurements of one pass. ``problems.py`` lists the checks."""
