"""`python -m camshaft`."""

from camshaft.cli.main import main

if __name__ == "__main__":
    main()
