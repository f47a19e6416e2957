"""Classes that went to a worker by value, and come back."""

from ._by_value import received
from ._by_value import reduce_received as reduce_returned_class

has_token = received.__contains__

__all__ = ["has_token", "reduce_returned_class"]
