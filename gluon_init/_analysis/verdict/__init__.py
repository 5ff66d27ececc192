"""Judge the measurements of one pass.

A start fails in one of four ways: its units cannot be told apart, its output is far too large, it
scrambles its input, or the signal does not arrive. Dead and saturated units are no faults in
themselves, but they name the cause of the last two.
"""
