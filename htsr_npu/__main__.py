"""Where `htsr-npu` and `python -m htsr_npu` start."""

import signal
import sys


def main() -> None:
    """Ctrl-C gives no traceback, even while the commands are being imported."""
    try:
        from htsr_npu import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
