"""`python -m mjxroll`."""

from mjxroll.cli import main

if __name__ == "__main__":
    main()
