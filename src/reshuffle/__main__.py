"""This module lets `python -m reshuffle` run the command."""

from reshuffle.cli import main

if __name__ == "__main__":
    main()
