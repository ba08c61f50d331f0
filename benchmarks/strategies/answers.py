"""The model's answers, kept on disk so that a run can resume."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI


class Answers:
    """One answer for the first time that a request is sent, another for the second, and so on."""

    def __init__(self, model: str, max_tokens: int, cache: Path) -> None:
        self._model, self._max_tokens, self._cache = model, max_tokens, cache
        self._client = AsyncOpenAI(timeout=7200)
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.touch()
        self._saved = dict(map(json.loads, cache.read_text("utf-8").splitlines()))
        self._asked: dict[str, asyncio.Task[Any]] = {}

    def caller(self) -> Callable[[list[Any]], Awaitable[Any]]:
        """Each counts for itself, so two callers that send the same request share its answer."""
        sent: Counter[str] = Counter()

        async def complete(messages: list[Any]) -> Any:
            settings = {"model": self._model, "temperature": 0.7, "max_tokens": self._max_tokens}
            request = {**settings, "messages": messages}
            digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()
            sent[digest] += 1
            key = f"{digest}-{sent[digest]}"
            if key not in self._saved and key not in self._asked:
                self._asked[key] = asyncio.create_task(self._ask(key, request))
            return self._saved.get(key) or await self._asked[key]

        return complete

    async def _ask(self, key: str, request: dict[str, Any]) -> Any:
        answer = self._saved[key] = (
            await self._client.chat.completions.create(**request)
        ).to_dict()
        with self._cache.open("a", encoding="utf-8") as cache:
            print(json.dumps([key, answer]), file=cache)
        return answer
