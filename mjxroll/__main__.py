"""`python -m mjxroll`."""

from mjxroll.cli import main

main()
