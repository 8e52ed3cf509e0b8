"""Seeded random schemas and values. They share a few keys and constants, so they often match."""

KEYS = ["a", "b", "ab", "c"]
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    2,
    3,
    -1,
    6,
    12,
    1.5,
    -0.25,
    "",
    "a",
    "b",
    "ab",
    "ba",
    "abc",
    "1",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]*$", "a|c", "^.$", "(?<!ab)c", "^(?!a)", "[0-9]", "^(ab)+$"]


def value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.3:
        keys = rng.sample(KEYS, rng.randint(0, 3))
        return {key: value(rng, depth - 1) for key in keys}
    if kind < 0.55:
        return [value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


def schema(rng, depth=3, may_recur=False):
    if rng.random() < 0.06:
        return rng.random() < 0.7
    if may_recur and rng.random() < 0.08:
        return {"$ref": "#"}

    def same():
        return schema(rng, depth - 1, may_recur)

    def member():
        return schema(rng, depth - 1, True)

    def several(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    def count(*keywords):
        return {rng.choice(keywords): rng.randint(0, 3)}

    limits = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    leaves = [
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"type": rng.sample(TYPES, 2)},
        lambda: {"const": value(rng, 1)},
        lambda: {"enum": several(lambda: value(rng, 1))},
        lambda: {rng.choice(limits): rng.choice([-1, 0, 1, 1.5, 3, 10])},
        lambda: {"multipleOf": rng.choice([2, 3, 0.5])},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: count("minLength", "maxLength"),
        lambda: count("minItems", "maxItems"),
        lambda: count("minProperties", "maxProperties"),
        lambda: {"required": keys()},
        lambda: {"uniqueItems": True},
        lambda: {"dependentRequired": {rng.choice(KEYS): keys()}},
    ]
    branches = [
        lambda: {"type": "object", "properties": {key: member() for key in keys()}},
        lambda: {"properties": {key: member() for key in keys()}, "required": keys()},
        lambda: {"patternProperties": {rng.choice(PATTERNS): member() for _ in range(2)}},
        lambda: {rng.choice(["additionalProperties", "unevaluatedProperties"]): member()},
        lambda: {"propertyNames": schema(rng, 0)},
        lambda: {"dependentSchemas": {rng.choice(KEYS): same()}},
        lambda: {"type": "array", "items": member()},
        lambda: {"prefixItems": several(member)},
        lambda: {"unevaluatedItems": member()},
        lambda: {"contains": member(), **count("minContains", "maxContains")},
        lambda: {rng.choice(["allOf", "anyOf", "oneOf", "oneOf"]): several(same)},
        lambda: {rng.choice(["allOf", "anyOf", "oneOf", "oneOf"]): several(same)},
        lambda: {"not": same()},
        lambda: {"if": same(), rng.choice(["then", "else"]): same()},
    ]
    built = {}
    for _ in range(rng.randint(1, 3)):
        built |= rng.choice(leaves + branches * 2 if depth else leaves)()
    return built
