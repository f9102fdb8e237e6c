"""Saves a traced function to one file, which can be loaded without its source."""

from funcgrad.export._exported import Exported, deserialize, export, load

__all__ = ["Exported", "deserialize", "export", "load"]
