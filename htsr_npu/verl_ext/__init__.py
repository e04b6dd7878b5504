"""Everything that registers into verl. verl imports `plugin`, which the launcher names in its environment."""

# First, so that the plugin is whole before Ray unpickles one of our classes.
import verl  # noqa: F401
