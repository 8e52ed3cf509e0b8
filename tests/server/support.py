"""Clients and models for the server's tests."""

import time

import httpx2
import openai

from tests.byte_models import CHAT, END, scripted

HELLO = [{"role": "user", "content": "Hello"}]


def answering(answer, seen=None, chat_template=CHAT, **options):
    """A chat model that wants `answer`, or `answer(prompt)`, in its last turn.

    Where it is made to write something else, it goes on after the longest start of the answer.
    """

    def choose(text):
        prompt, _, written = text.encode(errors="surrogateescape").rpartition(b"<assistant>")
        wanted = (answer(prompt.decode()) if callable(answer) else answer).encode()
        done = max(n for n in range(len(wanted) + 1) if written.endswith(wanted[:n]))
        return wanted[done] if done < len(wanted) else END

    return scripted(choose, seen, chat_template=chat_template, **options)


def client_of(url, api_key="none"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=api_key, max_retries=0, timeout=60)


def metric(url, name):
    lines = httpx2.get(f"{url}/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)
