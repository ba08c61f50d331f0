"""Plain data types and small mechanisms that every other layer builds on."""
