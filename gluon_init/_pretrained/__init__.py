"""``Pretrained``: read a source, find each parameter in it, and fit the values to the net."""
