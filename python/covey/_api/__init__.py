"""The executors and pools that programs use, and their maps."""
