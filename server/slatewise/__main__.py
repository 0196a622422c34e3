"""`python -m slatewise` is the `slatewise` command."""

from slatewise.cli.main import main

if __name__ == "__main__":
    main()
