"""Keep production's failures as cases, and run them through a changed function before it ships."""

from feedback_middleware.replay._running import replay
from feedback_middleware.replay._saving import save_cases

__all__ = ["replay", "save_cases"]
