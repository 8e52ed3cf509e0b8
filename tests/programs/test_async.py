"""The async methods, and where a caller's own functions run."""

import asyncio
import gc
import threading
import weakref
from contextvars import ContextVar
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

import guidegen as gg
from tests.byte_models import random_model, wanting
from tests.programs.test_running import ECHO, Gated, failing_at

REQUEST = ContextVar("request", default="none")
SEEDED = {"seed": 3, "temperature": 1, "max_tokens": 12}


async def where():
    return asyncio.get_running_loop(), REQUEST.get()


async def noting(p, notes):
    notes.append(await where())
    await p.gen("x", max_tokens=3)
    notes.append(await where())


async def by_arun(lm, program, inputs):
    return await lm.arun(program, inputs)


async def by_amap(lm, program, inputs):
    [result] = [result async for result in lm.amap(program, [inputs])]
    return result


async def by_astream(lm, program, inputs):
    return await lm.astream(program, inputs)


async def by_awaited_stream(lm, program, inputs):
    return await lm.stream(program, inputs)


async def by_iterated_stream(lm, program, inputs):
    with lm.stream(program, inputs) as stream:
        async for _ in stream:
            pass
        return stream.result()


ASYNC_METHODS = [by_arun, by_amap, by_astream]
ASYNC_READERS = [*ASYNC_METHODS, by_awaited_stream, by_iterated_stream]


def test_each_async_method_gives_what_its_blocking_twin_gives():
    lm, rows = random_model(), [{"text": "x" * n} for n in range(80)]
    schema = {"properties": {"a": {"type": "string", "maxLength": 4}}, "required": ["a"]}

    async def every():
        return [
            dict(await lm.arun(ECHO, rows[1], **SEEDED)),
            [dict(result) async for result in lm.amap(ECHO, rows, **SEEDED)],
            (await lm.agenerate("a", **SEEDED)).tokens,
            (await lm.aselect("a", ["b", "c"], probabilities=True)).probabilities,
            (await lm.aextract("a", schema, seed=1, temperature=1)).value,
        ]

    assert asyncio.run(every()) == [
        dict(lm.run(ECHO, rows[1], **SEEDED)),
        [dict(result) for result in lm.map(ECHO, rows, **SEEDED)],
        lm.generate("a", **SEEDED).tokens,
        lm.select("a", ["b", "c"], probabilities=True).probabilities,
        lm.extract("a", schema, seed=1, temperature=1).value,
    ]


def test_aembed_gives_what_embed_gives(smol):
    assert (asyncio.run(smol.aembed(["a", "b c"])) == smol.embed(["a", "b c"])).all()


@pytest.mark.parametrize("read", ASYNC_READERS)
@pytest.mark.parametrize("form", ["function", "lambda", "filter", "generator"])
def test_a_templates_async_function_runs_on_the_callers_loop_and_context(read, form):
    notes = []

    async def note(_=None):
        notes.append(await where())
        return "ok"

    async def noted():
        yield await note()

    template = {
        "function": "{{ note() }}",
        "lambda": "{{ wrapped() }}",
        "filter": "{{ 1 | note }}",
        "generator": "{% for word in noted() %}{{ word }}{% endfor %}",
    }[form]
    functions = {"note": note, "wrapped": lambda: note(), "noted": noted}
    program = gg.Program(template + "{{ gen('x') }}" + template, functions=functions)

    async def main():
        REQUEST.set("mine")
        assert (await read(wanting("ok!"), program, {})).text == "ok!ok"
        assert notes == [await where()] * 2

    asyncio.run(main())


@pytest.mark.parametrize("read", ASYNC_METHODS)
def test_a_python_program_runs_on_the_callers_loop_and_context(read):
    async def main():
        REQUEST.set("mine")
        notes = []
        assert (await read(wanting("abc"), noting, {"notes": notes}))["x"] == "abc"
        assert notes == [await where()] * 2

    asyncio.run(main())


@pytest.mark.parametrize("read", ASYNC_READERS)
def test_a_tool_can_use_the_applications_open_http_client(read):
    class Stock(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1")
            self.end_headers()
            self.wfile.write(b"8")

    async def main(url):
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as client:

            async def stock():
                return (await client.get("/")).text

            await stock()  # The pool now holds a connection that belongs to this loop.
            return (await read(wanting(""), "{{ stock() }}", {"stock": stock})).text

    with ThreadingHTTPServer(("127.0.0.1", 0), Stock) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert asyncio.run(main(f"http://127.0.0.1:{server.server_port}")) == "8"
        server.shutdown()


def test_a_sync_function_sees_the_callers_context():
    def run():
        REQUEST.set("mine")
        return wanting("").run("{{ request() }}", {"request": lambda: REQUEST.get()}).text

    assert asyncio.run(asyncio.to_thread(run)) == "mine"


def test_blocking_readers_inside_a_loop_do_not_wait_for_that_loop():
    async def tool():
        await asyncio.sleep(0.001)
        return "ok"

    async def main():
        lm, inputs = wanting(""), {"tool": tool}
        early = lm.stream("{{ tool() }}", inputs)
        await asyncio.sleep(0)
        return [
            early.result().text,
            lm.run("{{ tool() }}", inputs).text,
            lm.stream("{{ tool() }}", inputs).result().text,
            *(chunk.text for chunk in lm.stream("{{ tool() }}", inputs)),
            *(result.text for result in lm.map("{{ tool() }}", [inputs])),
        ]

    assert asyncio.run(main()) == ["ok"] * 5


def test_blocking_the_loop_that_a_program_needs_is_an_error_and_not_a_hang():
    async def waiting(p):
        p.write("a")
        await asyncio.Event().wait()

    async def main():
        stream = wanting("").astream(waiting)
        await anext(stream)
        with pytest.raises(gg.InputError, match="await stream"):
            stream.result()

    asyncio.run(main())


def test_a_cancelled_astream_keeps_what_was_streamed():
    model = Gated()

    async def writing(p):
        await p.gen("a", n=2)

    async def main():
        stream = model.lm.astream(writing)
        await anext(stream)
        stream.cancel()
        return stream.result()

    result = asyncio.run(main())
    assert result.generations[0].finish_reason == "cancelled"
    assert model.settle().is_idle


@pytest.mark.parametrize("how", ["cancel", "timeout", "close"])
def test_ending_a_run_reaches_the_program_and_stops_the_model(how):
    model, cleaned = Gated(), asyncio.Event()

    async def writing(p):
        try:
            await p.gen("a")
        finally:
            await asyncio.sleep(0.01)
            cleaned.set()

    async def main():
        task = asyncio.create_task(model.lm.arun(writing, timeout=1 if how == "timeout" else None))
        assert await asyncio.to_thread(model.reached.wait, 30)
        if how == "cancel":
            task.cancel()
        elif how == "close":
            threading.Timer(0.2, model.opened.set).start()
            model.lm.close()
        kinds = {"cancel": asyncio.CancelledError, "timeout": gg.DeadlineError}
        with pytest.raises(kinds.get(how, gg.ModelError)):
            await task
        assert cleaned.is_set()

    asyncio.run(main())
    assert how == "close" or model.settle().is_idle


def test_a_program_on_the_callers_loop_forks_and_names_the_line_of_its_error():
    async def branching(p):
        await asyncio.gather(*(b.gen("x", list_append=True) for b in p.fork(3)))

    async def misspelt(p):
        await p.gen(regex="(")

    lm = random_model()
    assert dict(asyncio.run(lm.arun(branching, **SEEDED))) == dict(lm.run(branching, **SEEDED))
    line = misspelt.__code__.co_firstlineno + 1
    with pytest.raises(gg.ConstraintError, match=f"test_async.py:{line}: "):
        asyncio.run(lm.arun(misspelt))


def test_a_program_may_await_its_own_model():
    lm = wanting("ok")

    async def nested(p):
        return (await lm.agenerate("")).text

    assert lm.run(nested).returned == asyncio.run(lm.arun(nested)).returned == "ok"


def test_amap_gives_a_result_before_its_source_has_the_next_row():
    async def main():
        answered = asyncio.Event()

        async def rows():
            yield {"text": "a"}
            await answered.wait()
            yield {"text": "b"}
            raise OSError("disk")

        results = random_model().amap(ECHO, rows())
        texts = [(await anext(results)).text[0]]
        answered.set()
        texts.append((await anext(results)).text[0])
        with pytest.raises(OSError, match="disk"):
            await anext(results)
        return texts

    assert asyncio.run(asyncio.wait_for(main(), 30)) == ["a", "b"]


def test_amap_reads_only_as_far_as_it_needs_and_reports_failing_rows():
    read = []

    def rows():
        while True:
            read.append(None)
            yield {"text": "bad" if len(read) == 2 else "x"}

    async def main():
        lm = failing_at("bada")
        returning = lm.amap(ECHO, rows(), errors="return")
        errors = [type((await anext(returning)).error) for _ in range(3)]
        await asyncio.sleep(0.2)
        await returning.aclose()
        with pytest.raises(gg.ModelError, match="row 1"):
            [_ async for _ in lm.amap(ECHO, [{"text": "x"}, {"text": "bad"}])]
        return errors

    assert asyncio.run(main()) == [type(None), gg.ModelError, type(None)]
    assert len(read) < 400


@pytest.mark.parametrize("method", ["astream", "amap"])
def test_leaving_early_waits_for_the_programs_clean_up(method):
    lm, started, cleaned = gg.scripted({}), asyncio.Event(), []

    async def waiting(p, ends=False):
        if ends:
            return await started.wait()
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async def main():
        if method == "astream":
            async with lm.astream(waiting):
                await started.wait()
        else:
            results = lm.amap(waiting, [{"ends": True}, {}])
            await anext(results)
            await results.aclose()
        assert cleaned == [True]

    asyncio.run(main())


def test_a_call_that_the_program_cancels_ends_before_the_program_goes_on():
    model = Gated()

    async def impatient(p):
        call = asyncio.create_task(p.gen("a", n=2))
        assert await asyncio.to_thread(model.reached.wait, 30)
        call.cancel()
        await asyncio.wait([call])
        p.write("END")

    async def main():
        stream = model.lm.astream(impatient)
        return [chunk async for chunk in stream], await stream

    chunks, result = asyncio.run(main())
    model.settle()
    assert [chunk.choices[0].finish_reason for chunk in chunks[-3:-1]] == ["cancelled"] * 2
    assert (chunks[-1].text, result.text, dict(result)) == ("END", "END", {})


def test_amap_reports_a_source_that_was_cancelled():
    async def rows():
        yield {}
        raise asyncio.CancelledError

    async def main():
        results = gg.scripted({}).amap("a", rows())
        assert (await anext(results)).text == "a"
        with pytest.raises(gg.InputError, match="source of rows"):
            await asyncio.wait_for(anext(results), 30)

    asyncio.run(main())


def test_a_program_cannot_block_on_a_stream_of_its_own_model():
    lm = gg.scripted({})

    async def blocking(p):
        lm.astream("a").result()

    with pytest.raises(gg.TemplateError, match="cannot block"):
        lm.run(blocking)


def test_a_run_whose_loop_has_ended_fails_and_does_not_hang():
    lm, started = gg.scripted({}), asyncio.Event()

    async def waiting(p):
        started.set()
        await asyncio.Event().wait()

    async def main():
        stream = lm.astream(waiting)
        await started.wait()
        return stream

    with pytest.raises(gg.TemplateError, match="was cancelled"):
        asyncio.run(main()).result()


@pytest.mark.parametrize("method", ["map", "amap"])
def test_a_model_is_freed_after_mapping_without_the_garbage_collector(method):
    lm, freed = gg.scripted({}), threading.Event()
    weakref.finalize(lm, freed.set)
    gc.disable()
    try:
        list(lm.map("a", [{}])) if method == "map" else asyncio.run(by_amap(lm, "a", {}))
        del lm
        assert freed.wait(30)
    finally:
        gc.enable()
