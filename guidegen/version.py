"""The version of guidegen. The package's metadata is read from here."""

__version__ = "0.1.0"
