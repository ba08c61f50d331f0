"""The `feedback-middleware` command."""
