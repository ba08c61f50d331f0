"""From an alert to a proved fix. Run it with `python -m examples.triage`."""
