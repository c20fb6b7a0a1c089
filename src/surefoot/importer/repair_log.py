"""Collects what the importer changed or ignored, for the import summary and the config's comments."""

from collections.abc import Sequence

_MAX_LISTED_NAME_COUNT = 4


def _format_element_names(names: Sequence[str]) -> str:
    if len(names) > _MAX_LISTED_NAME_COUNT + 1:
        return f": {', '.join(names[:_MAX_LISTED_NAME_COUNT])} and {len(names) - _MAX_LISTED_NAME_COUNT} more"
    return f": {', '.join(names)}" if names else ""


class RepairLog:
    """The repairs and the ignored content of one import. Each message appears once, with all affected elements."""

    def __init__(self) -> None:
        self._names_by_message: dict[str, list[str]] = {}
        self._names_by_ignored_attribute: dict[tuple[str, str], list[str]] = {}

    def record(self, message: str, *element_names: str) -> None:
        """Record that the repair described by `message` applies to `element_names`. Do nothing if there are none."""
        if element_names:
            self._names_by_message.setdefault(message, []).extend(element_names)

    def record_ignored(self, tag: str, attribute: str, element_name: str = "") -> None:
        """Record that `attribute` of a `tag` element is unused. An empty `attribute` means the entire element."""
        names = self._names_by_ignored_attribute.setdefault((tag, attribute), [])
        if element_name and element_name not in names:
            names.append(element_name)

    @property
    def lines(self) -> list[str]:
        """One line for each repair, then one for each tag and set of elements with ignored content."""
        lines = [f"{message}: {', '.join(dict.fromkeys(names))}." for message, names in self._names_by_message.items()]
        grouped_attributes: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        for (tag, attribute), names in self._names_by_ignored_attribute.items():
            if attribute:
                grouped_attributes.setdefault((tag, tuple(names)), []).append(attribute)
            else:
                lines.append(f"Ignored <{tag}>{_format_element_names(names)}.")
        for (tag, group_names), attributes in grouped_attributes.items():
            lines.append(f"Ignored <{tag}> {', '.join(attributes)}{_format_element_names(group_names)}.")
        return lines
