"""The loop inside an agent framework. Each module needs its own extra, so none is imported here."""
