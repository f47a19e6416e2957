"""Maps that resume. docs/python/checkpoints.md describes the behaviour and the stored format."""
