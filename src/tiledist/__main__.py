"""``python -m tiledist`` is the command line."""

from tiledist.cli import main

if __name__ == "__main__":
    main()
