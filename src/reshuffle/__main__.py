"""`python -m reshuffle`."""

from reshuffle.cli import main

if __name__ == "__main__":
    main()
