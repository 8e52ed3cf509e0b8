"""Seeded schemas and values over a few keys and constants, so that they often bear on each other."""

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


def value(chance, depth=2):
    kind = chance.random() if depth else 1
    if kind < 0.3:
        keys = chance.sample(KEYS, chance.randint(0, 3))
        return {key: value(chance, depth - 1) for key in keys}
    if kind < 0.55:
        return [value(chance, depth - 1) for _ in range(chance.randint(0, 3))]
    return chance.choice(SCALARS)


def schema(chance, depth=3, may_recur=False):
    if chance.random() < 0.06:
        return chance.random() < 0.7
    if may_recur and chance.random() < 0.08:
        return {"$ref": "#"}

    def same():
        return schema(chance, depth - 1, may_recur)

    def member():
        return schema(chance, depth - 1, True)

    def several(make):
        return [make() for _ in range(chance.randint(1, 3))]

    def keys():
        return chance.sample(KEYS, chance.randint(1, 2))

    def count(*keywords):
        return {chance.choice(keywords): chance.randint(0, 3)}

    limits = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    leaves = [
        lambda: {"type": chance.choice(TYPES)},
        lambda: {"type": chance.sample(TYPES, 2)},
        lambda: {"const": value(chance, 1)},
        lambda: {"enum": several(lambda: value(chance, 1))},
        lambda: {chance.choice(limits): chance.choice([-1, 0, 1, 1.5, 3, 10])},
        lambda: {"multipleOf": chance.choice([2, 3, 0.5])},
        lambda: {"pattern": chance.choice(PATTERNS)},
        lambda: count("minLength", "maxLength"),
        lambda: count("minItems", "maxItems"),
        lambda: count("minProperties", "maxProperties"),
        lambda: {"required": keys()},
        lambda: {"uniqueItems": True},
        lambda: {"dependentRequired": {chance.choice(KEYS): keys()}},
    ]
    branches = [
        lambda: {"type": "object", "properties": {key: member() for key in keys()}},
        lambda: {"properties": {key: member() for key in keys()}, "required": keys()},
        lambda: {"patternProperties": {chance.choice(PATTERNS): member() for _ in range(2)}},
        lambda: {chance.choice(["additionalProperties", "unevaluatedProperties"]): member()},
        lambda: {"propertyNames": schema(chance, 0)},
        lambda: {"dependentSchemas": {chance.choice(KEYS): same()}},
        lambda: {"type": "array", "items": member()},
        lambda: {"prefixItems": several(member)},
        lambda: {"unevaluatedItems": member()},
        lambda: {"contains": member(), **count("minContains", "maxContains")},
        lambda: {chance.choice(["allOf", "anyOf", "oneOf", "oneOf"]): several(same)},
        lambda: {chance.choice(["allOf", "anyOf", "oneOf", "oneOf"]): several(same)},
        lambda: {"not": same()},
        lambda: {"if": same(), chance.choice(["then", "else"]): same()},
    ]
    built = {}
    for _ in range(chance.randint(1, 3)):
        built |= chance.choice(leaves + branches * 2 if depth else leaves)()
    return built
