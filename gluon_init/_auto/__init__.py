"""Choose each start from the place of its parameter in the graph."""
