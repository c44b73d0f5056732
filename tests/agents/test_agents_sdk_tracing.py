"""In a process of its own, because the SDK's tracing is global."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import asyncio, sys
import agents, openai, hotpool
from hotpool.openai_agents import Speculation

engine, collector, asked = sys.argv[1:]
agents.tracing.default_exporter().endpoint = collector
if asked:
    hotpool.openai_agents.trace_to_openai()
tools = hotpool.Toolbox()
tools.add(lambda patient: "diagnosis", name="look")

class Own(agents.tracing.processors.ConsoleSpanExporter):
    def export(self, items):
        print("own processor")

agents.add_trace_processor(agents.tracing.processors.BatchTraceProcessor(Own()))

async def main():
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=engine, api_key="none"))
    script = {"turns": [{"calls": [["look", {"patient": "Ann"}]]}, {}]}
    settings = agents.ModelSettings(extra_body={"script": script})
    with agents.trace("begun before the adapter is made"):
        async with Speculation(tools) as speculation:
            agent = agents.Agent(name="a", model=model, tools=speculation.tools, model_settings=settings)
            await agents.Runner.run(agent, "Go", hooks=speculation)

asyncio.run(main())
"""


@pytest.mark.parametrize("asked", ["", "yes"])
def test_nothing_goes_to_openais_tracing_unless_it_is_asked_for(lab, asked):
    posted = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.extend(json.loads(self.rfile.read(int(self.headers["content-length"])))["data"])
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        argv = [sys.executable, "-c", PROGRAM, lab.engine().url, f"http://127.0.0.1:{collector.server_port}", asked]
        env = {"OPENAI_API_KEY": "sk-test", "OPENAI_AGENTS_DISABLE_TRACING": "0"}
        status = lab.spawn(*argv, log="program.log", env=env).wait(90)
        collector.shutdown()
    assert (status, "own processor" in lab.read("program.log")) == (0, True), lab.read("program.log")
    assert "diagnosis" in json.dumps(posted) if asked else posted == []
