"""The task as verl sees it: its datasets, its rewards and its tool loop."""

# The name under which verl finds the tool loop. The dataset needs it, and must load even if that loop cannot.
TOOL_LOOP = "htsr_tools"
