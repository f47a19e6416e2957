"""Importing this registers covey with joblib, for parallel_config(backend="covey")."""

import joblib

from ._backend import CoveyBackend

__all__ = ["CoveyBackend"]

joblib.register_parallel_backend("covey", CoveyBackend)
