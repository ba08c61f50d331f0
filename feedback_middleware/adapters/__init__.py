"""Read any provider's response, and build the request that follows a rejection.

Each module without an underscore is one provider, listed in `_registry`. None imports an SDK on
import. `_base` describes what a provider implements.
"""

from feedback_middleware._strategies.auto import auto
from feedback_middleware.adapters._base import ToolCall
from feedback_middleware.adapters._errors import transient
from feedback_middleware.adapters._read import text_of, tool_calls_of, usage_of

__all__ = ["ToolCall", "auto", "text_of", "tool_calls_of", "transient", "usage_of"]
