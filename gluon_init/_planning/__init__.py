"""Decide what each parameter of a net gets, and give it that."""

import sys

from . import plan

# Plans that version 0.1 pickled name this module.
sys.modules[f"{__name__}.records"] = plan
