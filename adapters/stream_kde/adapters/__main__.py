"""`python -m stream_kde.adapters` is the `stream-kde` command."""

from stream_kde.adapters.cli import main

if __name__ == "__main__":
    main(prog_name="stream-kde")
