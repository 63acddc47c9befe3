"""The term reference is generated from the built-in terms' docstrings."""

import inspect
import re

from mjxroll import terms


def test_every_built_in_term_documents_exactly_its_arguments():
    for name in terms.__all__:
        factory = getattr(terms, name)
        section = inspect.getdoc(factory).partition("\nArgs:\n")[2].partition("\n\n")[0]
        documented = re.findall(r"\w+", " ".join(re.findall(r"^ {4}(\w[\w, ]*):", section, re.M)))
        assert sorted(documented) == sorted(inspect.signature(factory).parameters), name
