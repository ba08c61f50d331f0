"""Spans and metrics. Importing this configures nothing."""

from feedback_middleware.telemetry._setup import configure_telemetry

__all__ = ["configure_telemetry"]
