"""Whether a run survives being killed, and stays steady over many steps."""
