"""The queue and the dict that processes share."""
