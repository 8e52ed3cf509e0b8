"""The async methods on a model behind a server."""

import asyncio

from tests.remote.standin import says


def test_one_remote_model_serves_programs_on_one_event_loop_after_another(remote):
    lm, _ = remote(says("one"), says("two"))

    async def asking(p):
        p.write("Count:")
        return await p.gen(), asyncio.get_running_loop()

    async def main():
        text, loop = (await lm.arun(asking)).returned
        assert loop is asyncio.get_running_loop()
        return text

    assert [asyncio.run(main()), asyncio.run(main())] == ["one", "two"]
