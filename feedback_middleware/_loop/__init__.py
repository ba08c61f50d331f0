"""The feedback loop and its drivers. It knows no provider, policy or store."""
