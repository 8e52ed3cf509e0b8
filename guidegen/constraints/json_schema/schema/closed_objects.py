"""Forbids the keys that a schema does not name, so that a model cannot invent any.

Setting `"additionalProperties": false` everywhere would be wrong, because several subschemas can
describe one object between them, as under `allOf`, and each would forbid the others' keys. Such
subschemas form a group. Only its heads, the subschemas through which a value enters the group, are
closed, and they allow every key that any member names.

The result never accepts a value that the original refuses. So a subschema that a value may be
required to fail, as under `not`, is left as it is.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from guidegen.constraints.json_schema.formula import all_of, any_of, one_of
from guidegen.constraints.json_schema.logic.solver import Solver
from guidegen.constraints.json_schema.schema.document import SchemaDocument, plain_copy
from guidegen.constraints.json_schema.schema.graph import Subschema
from guidegen.constraints.json_schema.schema.keywords import Lowering
from guidegen.constraints.json_schema.schema.versions import IN_PLACE, declared_draft
from guidegen.records.json_text import JsonPath

_TESTING_KEYWORDS = ("not", "if", "contains", "propertyNames")
_EXTRA_KEY_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
_MOST_GROUPS = 20_000
_SECONDS_EACH = 0.05

Subschemas = list[Subschema]


def close_objects(schema: dict[str, Any] | bool) -> dict[str, Any] | bool:
    """Return a copy of `schema` in which an object that lists properties takes no others.

    An object that sets `additionalProperties` or `unevaluatedProperties` itself is not changed.
    """
    copy: dict[str, Any] | bool = plain_copy(schema)
    everything = SchemaDocument(copy).subschemas
    unsafe = set(reachable(_unsafe_to_close(everything), lambda steps: True))
    shared = unsafe.union(
        *(applying_in_place([s])[1:] for s in everything if len(_key_origins(s)) > 1)
    )
    peers: dict[Subschema, dict[Subschema, None]] = {}
    heads: dict[Subschema, None] = {}
    for first, group in groups_by_position(everything[0], shared):
        heads |= dict.fromkeys(head for head in first if head not in unsafe)
        for member in group:
            peers.setdefault(member, {}).update(dict.fromkeys(group))
    for head in heads:
        _close(head, list(peers[head]))
    return copy


def reachable(starts: Iterable[Subschema], follows: Callable[[JsonPath], bool]) -> Subschemas:
    """Return `starts`, and every subschema below them along the links that `follows` accepts."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for schema in found:
        for steps, child in schema.children.items():
            if follows(steps) and child not in seen:
                seen.add(child)
                found.append(child)
    return found


def applying_in_place(heads: Iterable[Subschema]) -> Subschemas:
    """Return `heads`, and the subschemas that apply to the same value, as through `$ref`."""
    return reachable(heads, lambda steps: steps[0] in IN_PLACE and steps[0] != "not")


def _unsafe_to_close(everything: Subschemas) -> Iterator[Subschema]:
    """Yield the subschemas whose narrowing could let new values in, and those of meta-schemas.

    The alternatives of a `oneOf` are among them, unless the solver shows that no two overlap.
    """
    lowering = Lowering()
    for schema in everything:
        yield from (child for keyword in _TESTING_KEYWORDS for child in schema.under(keyword))
        if declared_draft({"$schema": schema.node.resource.uri}):
            yield schema
        if branches := [lowering.condition(branch) for branch in schema.under("oneOf")]:
            solver = Solver(_SECONDS_EACH)
            overlap = all_of([any_of(branches), one_of(branches).negated()])
            if solver.value(overlap) or solver.gave_up:
                yield from schema.under("oneOf")


def _key_origins(schema: Subschema) -> set[JsonPath]:
    """Return where the rules on this object's keys come from: `()` for `schema`, or a child.

    All the alternatives of one `anyOf` or `oneOf` count as one origin.
    """
    own: set[JsonPath] = {()} if _named_keys([schema]) or _rules_on_extra_keys([schema]) else set()
    return own | {
        steps[:1] if steps[0] in ("anyOf", "oneOf") else steps
        for steps, child in schema.children.items()
        if steps[0] in IN_PLACE
        and (_named_keys(below := applying_in_place([child])) or _rules_on_extra_keys(below))
    }


def groups_by_position(
    root: Subschema, shared: set[Subschema]
) -> Iterator[tuple[Subschemas, Subschemas]]:
    """Yield, for each position in a value, the heads of its group and the whole group.

    `shared` has the subschemas that must not be closed alone.
    """
    waiting, seen = [[root]], set[frozenset[Subschema]]()
    while waiting and len(seen) < _MOST_GROUPS:
        heads = waiting.pop()
        if frozenset(heads) in seen:
            continue
        seen.add(frozenset(heads))
        if len(heads) == 1 and (alternatives := _delegates(heads[0], shared)):
            waiting += [[alternative] for alternative in alternatives]
            continue
        group = applying_in_place(heads)
        yield heads, group
        by_member: dict[Any, Subschemas] = {}
        for member in group:
            for steps, child in member.children.items():
                if steps[0] not in IN_PLACE and steps[0] not in _TESTING_KEYWORDS:
                    by_member.setdefault(steps, []).append(child)
        waiting += by_member.values()


def _delegates(schema: Subschema, shared: set[Subschema]) -> Subschemas:
    """Return the children that can be closed in place of `schema`, each by itself, if any.

    These are the target of a lone `$ref` or one-part `allOf`, or a lone list of alternatives.
    """
    keywords = {steps[0] for steps in schema.children}
    children = list(schema.children.values())
    is_lone = keywords in ({"$ref"}, {"anyOf"}, {"oneOf"}) or (
        keywords == {"allOf"} and len(children) == 1
    )
    return (
        children
        if is_lone and len(_key_origins(schema)) < 2 and shared.isdisjoint(children)
        else []
    )


def _named_keys(group: Subschemas) -> list[str]:
    """Return the keys that any subschema of `group` declares, requires or depends on."""
    names: list[str] = []
    for schema in group:
        names += [*schema.keywords.get("properties", ()), *schema.keywords.get("required", ())]
        for keyword in ("dependencies", "dependentRequired"):
            needs = schema.keywords.get(keyword, {}).values()
            names += [name for need in needs if isinstance(need, list) for name in need]
    return names


def _rules_on_extra_keys(group: Subschemas) -> bool:
    return any(keyword in schema.keywords for schema in group for keyword in _EXTRA_KEY_KEYWORDS)


def _close(head: Subschema, group: Subschemas) -> None:
    """Edit `head` so that it takes only the keys and patterns that `group` names."""
    contents = head.node.contents
    if _rules_on_extra_keys(group) or not any(
        member.keywords.get("properties") for member in group
    ):
        return
    if not isinstance(contents, dict) or contents.get("additionalProperties") is False:
        return
    if head.node.resource.draft < 2019 and "$ref" in contents:
        contents["allOf"] = [{"$ref": contents.pop("$ref")}]
    patterns = [source for s in group for source in s.keywords.get("patternProperties", ())]
    for keyword, keys in (("properties", _named_keys(group)), ("patternProperties", patterns)):
        if keys:
            contents[keyword] = contents.get(keyword, {}).copy()
            for key in keys:
                contents[keyword].setdefault(key, {})
    contents["additionalProperties"] = False
