"""Regexes, grammars, JSON Schemas and quotes as matchers. Nothing here knows a model.

Other packages import only from this module. `__init__.pyi` lists its names, each of which is
imported on first use, so that a regex does not pay for loading pydantic.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
