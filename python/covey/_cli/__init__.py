"""python -m covey."""
