"""How functions, arguments and results travel between processes."""
