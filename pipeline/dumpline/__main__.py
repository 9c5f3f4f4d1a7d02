"""The entry point. It imports nothing until it can catch a Ctrl-C."""

import sys


def main() -> None:
    try:
        from dumpline.cli import main as cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
