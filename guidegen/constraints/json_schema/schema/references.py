"""Resolves `$ref` and its relatives, within the document or to a draft's own meta-schema.

Nothing is ever fetched from the network.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn
from urllib.parse import unquote, urljoin, urlsplit

import jsonschema_rs

from guidegen.constraints.json_schema.schema.versions import declared_draft, subschemas
from guidegen.errors import ConstraintError, suggest
from guidegen.records.json_text import JsonPath, pointer, pointer_steps


def schema_pointer(path: JsonPath) -> str:
    """Return a place in a schema as error messages show it, such as `#/properties/age`."""
    return "#" + pointer(path)


@dataclass(eq=False)
class Resource:
    """A part of the document with a URI of its own."""

    uri: str
    draft: int
    anchors: dict[str, "SchemaNode"] = field(default_factory=dict)
    dynamic_anchors: dict[str, "SchemaNode"] = field(default_factory=dict)
    """Each `$dynamicAnchor` by its name. A `$recursiveAnchor` is here under the empty name."""


@dataclass(slots=True, eq=False)
class SchemaNode:
    """A subschema as it is written: its JSON, its path in the document, and its resource."""

    contents: Any
    path: JsonPath
    resource: Resource


class ReferenceIndex:
    """The nodes, URIs and anchors of one document, in which references are looked up."""

    def __init__(self, document: dict[str, Any] | bool, draft: int) -> None:
        self._nodes: dict[int, SchemaNode] = {}
        self._resources: dict[str, SchemaNode] = {}
        self.root = self._add(document, (), Resource("", draft))
        self._resources.setdefault("", self.root)

    def within(self, parent: SchemaNode, steps: JsonPath, contents: Any) -> SchemaNode:
        """Return the node of `contents`, which lies at `steps` below `parent`."""
        known = self._nodes.get(id(contents))
        return known or self._add(contents, parent.path + steps, parent.resource)

    def resolve(self, node: SchemaNode, keyword: str, scope: dict[str, SchemaNode]) -> SchemaNode:
        """Return the node that the reference under `keyword` leads to, or raise ConstraintError.

        `scope` has the outermost dynamic anchor of each name on the way here.
        """
        reference = node.contents[keyword]
        where = schema_pointer((*node.path, keyword))
        if not isinstance(reference, str):
            raise ConstraintError(f'"{keyword}" must be a string.').at(where)
        address, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        try:
            root = self._resource(_joined(node.resource.uri, address))
            target = self._find(root, fragment)
        except (LookupError, ValueError) as error:
            reason = error.args[0] if type(error) is LookupError else "Correct it."
            raise ConstraintError(f'"{keyword}" leads nowhere: {reference}. {reason}').at(
                where
            ) from error
        is_dynamic = keyword != "$ref" and fragment in root.resource.dynamic_anchors
        return scope.get(fragment, target) if is_dynamic else target

    def _resource(self, uri: str) -> SchemaNode:
        """Return the root node of the resource at `uri`. A meta-schema is indexed on first use."""
        if uri not in self._resources:
            draft = declared_draft({"$schema": uri})
            if draft is None:
                _refuse(uri)
            self._resources[uri] = self._add(_meta_schema(uri), (), Resource(uri, draft))
        return self._resources[uri]

    def _find(self, node: SchemaNode, fragment: str) -> SchemaNode:
        """Return the node that an anchor or a JSON pointer names, starting from `node`."""
        if fragment and not fragment.startswith("/"):
            return node.resource.anchors[fragment]
        contents, steps = node.contents, list[str | int]()
        for step in pointer_steps(fragment):
            if not isinstance(contents, list) and not (
                isinstance(contents, dict) and step in contents
            ):
                names = contents if isinstance(contents, dict) else []
                raise LookupError(f'There is no "{step}".{suggest(step, list(names)[:500])}')
            key: Any = int(step) if isinstance(contents, list) else step
            contents, steps = contents[key], [*steps, key]
            if id(contents) in self._nodes:
                node, steps = self._nodes[id(contents)], []
        if not isinstance(contents, dict | bool):
            raise LookupError("What is there is not a schema.")
        return self.within(node, tuple(steps), contents)

    def _add(self, contents: Any, path: JsonPath, resource: Resource) -> SchemaNode:
        """Index `contents` and every subschema within it, and return its node."""
        node = SchemaNode(contents, path, resource)
        if isinstance(contents, dict):
            self._nodes[id(contents)] = node
            self._name(node)
            for steps, part in subschemas(contents):
                self._add(part, path + steps, node.resource)
        return node

    def _name(self, node: SchemaNode) -> None:
        """Record the URI and the anchors that a subschema gives itself."""
        contents, outer = node.contents, node.resource
        identifier = contents.get("id" if outer.draft == 4 else "$id")
        anchors = [contents.get("$anchor")] if outer.draft >= 2019 else []
        if isinstance(identifier, str) and (outer.draft >= 2019 or "$ref" not in contents):
            address, _, anchor = identifier.partition("#")
            anchors.append(anchor or None)
            if address and (uri := _joined(outer.uri, address)) != outer.uri:
                draft = (node.path and declared_draft(contents)) or outer.draft
                node.resource = Resource(uri, draft)
                self._resources.setdefault(uri, node)
        dynamic = contents.get("$dynamicAnchor") if outer.draft == 2020 else None
        if node.resource.draft == 2019 and contents.get("$recursiveAnchor") is True:
            dynamic = "" if node.resource is not outer or not node.path else None
        if isinstance(dynamic, str):
            node.resource.dynamic_anchors[dynamic] = node
        node.resource.anchors |= {a: node for a in [*anchors, dynamic] if isinstance(a, str)}


def _joined(base: str, address: str) -> str:
    """Resolve `address` against the URI `base`."""
    if not address:
        return base
    scheme = urlsplit(base).scheme
    if not scheme or urlsplit(address).scheme:
        return urljoin(base, address)
    # urljoin only knows a list of schemes.
    return scheme + urljoin("http" + base[len(scheme) :], address)[4:]


def _refuse(uri: str) -> NoReturn:
    raise LookupError('Other documents are never fetched. Copy it into "$defs".')


@lru_cache(maxsize=32)
def _meta_schema(uri: str) -> Any:
    """Return a draft's meta-schema, from the copies that jsonschema-rs bundles."""
    registry = jsonschema_rs.Registry([("urn:guidegen", {"$ref": uri})], retriever=_refuse)
    try:
        return registry.resolver("urn:guidegen").lookup(uri).contents
    except jsonschema_rs.ReferencingError:
        _refuse(uri)
