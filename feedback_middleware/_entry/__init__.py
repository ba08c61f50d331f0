"""The entry points: the decorator, the runner and batches. Options become a `Plan` here."""
