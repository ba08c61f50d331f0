"""Mock servers for real SDK clients.

Each answers 400 to what its provider is known to refuse, and sends that provider's own endings,
errors and odd chunks.
"""

# ruff: noqa: F401
from tests.adapters.wire.anthropic import Anthropic
from tests.adapters.wire.bedrock import Bedrock
from tests.adapters.wire.chat import Chat, Completions, Instructed, OpenAI
from tests.adapters.wire.cohere import Cohere
from tests.adapters.wire.dialects import VLLM, XAI, Azure, DeepSeek, Groq, Mistral, OpenRouter
from tests.adapters.wire.gemini import Gemini
from tests.adapters.wire.interactions import Interactions
from tests.adapters.wire.ollama import Ollama
from tests.adapters.wire.responses import Responses
from tests.adapters.wire.server import Fault, Refused, Say, Server, events, halves, require
