"""Guided generation: prompt programs whose holes a language model fills, always validly.

`__init__.pyi` lists the public names. Each is imported on first use, so that the command line
answers `--help` at once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
