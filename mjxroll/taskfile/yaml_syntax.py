"""Adapts PyYAML's parser to accept the tabs and odd spaces that editors and web pages leave."""

import re
from collections.abc import Callable
from typing import Any

import yaml

_ODD_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_INDENT_OR_TAB = re.compile(r"(^[ \t]++(?![#\n]|\Z))|\t", re.MULTILINE)
_INDENT = re.compile(r"^(?:[ \t]++(?:-[ \t]++)*+|(?:-[ \t]++)++)", re.MULTILINE)
_SPACES_ONLY = re.compile(r"^ ++(?![\t#\n]|\Z)", re.MULTILINE)

TAB_WIDTHS = (2, 4, 8)

NodeCallback = Callable[[int, Any], None]
"""A callback that gets each node's depth and start mark. It may raise to stop the parser."""


class _Loader(yaml.BaseLoader):
    """Scans a no-break space, or a tab that does not indent, as a space; values still keep them."""

    def __init__(self, text: str, on_node: NodeCallback) -> None:
        self._written, self._on_node, self._depth = text + "\0", on_node, 0
        super().__init__(_INDENT_OR_TAB.sub(lambda m: m[1] or " ", _ODD_SPACES.sub(" ", text)))

    def prefix(self, length: int = 1) -> str:
        return self._written[self.index : self.index + length]

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._on_node(self._depth, self.peek_event().start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def compose(text: str, on_node: NodeCallback) -> yaml.Node | None:
    """Parses the single document in `text` into nodes, leaving every scalar as a string."""
    return _Loader(text, on_node).get_single_node()


def is_about_a_tab(error: yaml.MarkedYAMLError) -> bool:
    return "'\\t'" in (error.problem or "")


def without_tabs(text: str, width: int) -> str:
    """Returns `text` with its indentation expanded to tab stops every `width` columns."""
    return _INDENT.sub(lambda indent: indent[0].expandtabs(width), text)


def indents_with_spaces(text: str) -> bool:
    return _SPACES_ONLY.search(text) is not None
