"""The strategies for giving feedback, and the choice among them. Exported as `adapters.auto`."""
