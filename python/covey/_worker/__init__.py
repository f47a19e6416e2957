"""What runs in a worker process, around its tasks."""
