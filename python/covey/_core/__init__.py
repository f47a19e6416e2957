"""A pool's core: its workers, its futures, its helper threads and its end."""
