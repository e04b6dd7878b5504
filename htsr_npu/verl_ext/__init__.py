"""Everything that registers into verl. verl imports `plugin`, which the launcher names in its environment."""

import os

# In a run, the plugin has to be whole before Ray unpickles one of our classes. Outside one, the group engine's
# attention and the transformers sampler need no verl.
if os.environ.get("VERL_USE_EXTERNAL_MODULES"):
    import verl  # noqa: F401
