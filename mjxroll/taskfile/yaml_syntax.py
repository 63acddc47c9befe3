"""PyYAML's parser, made to take the spacing that editors and web pages leave in a file."""

import re
from collections.abc import Callable
from typing import Any

import yaml

_ODD_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_INDENT_OR_TAB = re.compile(r"(^[ \t]++(?![#\n]|\Z))|\t", re.MULTILINE)
_INDENT = re.compile(r"^(?:[ \t]++(?:-[ \t]++)*+|(?:-[ \t]++)++)", re.MULTILINE)
_SPACES_ONLY = re.compile(r"^ ++(?![\t#\n]|\Z)", re.MULTILINE)

TAB_WIDTHS = (2, 4, 8)

Watch = Callable[[int, Any], None]
"""Is given the depth and the mark of each node as it begins, and may raise."""


class _Loader(yaml.BaseLoader):
    """Scans a no-break space, or a tab that does not indent, as a space; values still keep them."""

    def __init__(self, text: str, watch: Watch) -> None:
        self._written, self._watch, self._depth = text + "\0", watch, 0
        super().__init__(_INDENT_OR_TAB.sub(lambda m: m[1] or " ", _ODD_SPACES.sub(" ", text)))

    def prefix(self, length: int = 1) -> str:
        return self._written[self.index : self.index + length]

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._watch(self._depth, self.peek_event().start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def compose(text: str, watch: Watch) -> yaml.Node | None:
    """The nodes of the one document in `text`, with every scalar still text."""
    return _Loader(text, watch).get_single_node()


def is_about_a_tab(error: yaml.MarkedYAMLError) -> bool:
    return "'\\t'" in (error.problem or "")


def without_tabs(text: str, width: int) -> str:
    """`text`, indented as an editor with tab stops every `width` columns shows it."""
    return _INDENT.sub(lambda indent: indent[0].expandtabs(width), text)


def indents_with_spaces(text: str) -> bool:
    return _SPACES_ONLY.search(text) is not None
