"""The entry point. It imports nothing until it can catch a Ctrl-C."""

import sys


def main() -> None:
    try:
        from dumpline.cli.hidden_arguments import hide_passwords

        hide_passwords()

        from dumpline.cli import main as cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
