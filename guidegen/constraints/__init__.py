"""Regexes, grammars, JSON Schemas and quotes, compiled to matchers. Nothing here knows a model.

`prepare` turns a constraint into a `Language`, which gives a `Matcher` for each output. Other
packages import only from this module, as import-linter checks. `__init__.pyi` lists its names. Each
is imported on first use, so that a regex does not pay for loading pydantic.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
