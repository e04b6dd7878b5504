"""Install a stack from an index or from a bundle, make bundles, and renew the locks.

The installers run before anything is installed, so `installer`, `offline` and what they import use the standard
library alone. What differs between devices is in `stack/devices/kinds`.
"""
