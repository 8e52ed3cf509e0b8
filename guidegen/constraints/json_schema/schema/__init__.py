"""Reads and checks a schema, and translates its keywords to formulas.

inputs.py turns what the caller passed into a JSON document, with python_types.py for Python types.
document.py checks that document and builds its validator. On the way, graph.py links its
subschemas, using references.py to resolve each `$ref` and versions.py to know the keywords of each
JSON Schema draft. keywords.py then translates a subschema to a formula, with unevaluated.py for the
two hardest keywords. If no value meets the result, unsatisfiable.py finds the keywords at fault.

Two more modules use the graph for the extractor: closed_objects.py forbids keys that a schema does
not name, and fields.py lists its fields for the prompt.
"""
