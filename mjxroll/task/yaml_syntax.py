"""PyYAML's parser, made to take the spacing that editors and web pages leave in a file."""

import re

import yaml

_ODD_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_INDENT_OR_TAB = re.compile(r"(^[ \t]++(?![#\n]|\Z))|\t", re.MULTILINE)
_INDENT = re.compile(r"^(?:[ \t]++(?:-[ \t]++)*+|(?:-[ \t]++)++)", re.MULTILINE)
_SPACES_ONLY = re.compile(r"^ ++(?![\t#\n]|\Z)", re.MULTILINE)

TAB_WIDTHS = (2, 4, 8)


class _Loader(yaml.BaseLoader):
    """Scans a no-break space, or a tab that does not indent, as a space; values still keep them."""

    def __init__(self, text: str) -> None:
        self._written = text + "\0"
        super().__init__(_INDENT_OR_TAB.sub(lambda m: m[1] or " ", _ODD_SPACES.sub(" ", text)))

    def prefix(self, length: int = 1) -> str:
        return self._written[self.index : self.index + length]


def compose(text: str) -> yaml.Node | None:
    """The nodes of the one document in `text`, with every scalar still text."""
    return yaml.compose(text, _Loader)


def is_about_a_tab(error: yaml.MarkedYAMLError) -> bool:
    return "'\\t'" in (error.problem or "")


def without_tabs(text: str, width: int) -> str:
    """`text`, indented as an editor with tab stops every `width` columns shows it."""
    return _INDENT.sub(lambda indent: indent[0].expandtabs(width), text)


def indents_with_spaces(text: str) -> bool:
    return _SPACES_ONLY.search(text) is not None
