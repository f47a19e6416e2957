"""Maps that resume. docs/checkpoints.md describes the behaviour and the stored format."""
