"""The entry point of `python -m calmix`."""

from calmix.cli import main

if __name__ == "__main__":
    main()
