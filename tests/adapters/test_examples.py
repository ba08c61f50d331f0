"""Each provider's example runs as written."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from tests.adapters import wire
from tests.adapters.loopback import on_loopback
from tests.samples import run_python

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/providers/*.py"))
LONG, SHORT = "The sea is wide and deep and blue and full of fish.", "Wide and blue."
PROVIDERS = {
    "anthropic_messages": ("anthropic", wire.Anthropic),
    "bedrock_converse": ("boto3", wire.Bedrock),
    "cohere_chat": ("cohere", wire.Cohere),
    "gemini_interactions": ("google.genai", wire.Interactions),
    "gemini_models": ("google.genai", wire.Gemini),
    "groq_chat": ("groq", wire.Groq),
    "instructor_create": ("instructor", wire.Instructed),
    "langchain_invoke": ("langchain_openai", wire.Chat),
    "litellm_completion": ("litellm", wire.Chat),
    "llama_index_chat": ("llama_index.llms.openai", wire.Chat),
    "mistral_chat": ("mistralai.client", wire.Mistral),
    "ollama_chat": ("ollama", wire.Ollama),
    "openai_chat": ("openai", wire.Chat),
    "openai_completions": ("openai", wire.Completions),
    "openai_responses": ("openai", wire.Responses),
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_providers_example_gets_its_answer_corrected(path, monkeypatch, capsys):
    sdk, server = PROVIDERS[path.stem]
    pytest.importorskip(sdk)
    with on_loopback(server(wire.Say(LONG), wire.Say(SHORT))) as addresses:
        if sdk in ("ollama", "cohere"):  # they read their address when imported
            code = f"import sys; sys.argv += ['m']\n{path.read_text()}"
            printed = run_python(code, env={**os.environ, **addresses}).stdout
        else:
            for name, value in addresses.items():
                monkeypatch.setenv(name, value)
            monkeypatch.setattr(sys, "argv", ["example", "gpt-4o"])
            runpy.run_path(str(path))
            printed = capsys.readouterr().out
    assert printed == f"{SHORT}\n"
