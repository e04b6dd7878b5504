"""Functions and classes of earlier releases that have no successor of the same shape, by their old package."""
