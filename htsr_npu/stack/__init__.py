"""What a run stands on: the devices, the installed packages and their patches."""
