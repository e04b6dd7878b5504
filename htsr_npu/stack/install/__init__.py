"""The supported stacks, the host's driver and toolkit, and the installer. They run before anything is installed,
so they use the standard library alone."""
