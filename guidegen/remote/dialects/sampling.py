"""How our sampling options are written into a server's request.

Each dialect has one `SamplingTable`. To support an option on a kind of server, add it to that
dialect's table. A call that sets an option which the table lacks is refused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from guidegen.records.options.calls import options_set


@dataclass(frozen=True, slots=True)
class WireOption:
    """The request field that carries one sampling option."""

    name: str
    convert: Callable[[Any], Any] = lambda value: value
    """Turns our value into the server's."""
    only_when_set: bool = False
    """Whether to leave the field out while the option has its default. Otherwise it is always
    sent, which is needed wherever a server's own default may differ from ours."""


SamplingTable = Mapping[str, WireOption]
"""For each key of `SamplingOptions` that a server supports, its request field."""


def wire_fields(table: SamplingTable, sampling: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request fields for a call's sampling options."""
    are_set = options_set(sampling)
    return {
        option.name: option.convert(sampling[name])
        for name, option in table.items()
        if name in are_set or not option.only_when_set
    }
