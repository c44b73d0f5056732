"""What the process that `forked.py` forks from imports."""

import gc
import importlib
import runpy
import sys
from pathlib import Path

runpy.run_path(str(Path(__file__).parent / "site" / "sitecustomize.py"))
sys.dont_write_bytecode = False
for name in (
    *("hotpool.cli", "hotpool.service", "hotpool_gateway.process.gateway", "hotpool_gateway.process.checks.services"),
    *("aiosqlite", "asyncpg", "mcp.client.streamable_http", "openai.resources", "uvloop"),
    *("aiohttp.web", "mcp.server.mcpserver", "tests.support.tool_calls", "uvicorn.protocols.websockets.auto"),
):
    importlib.import_module(name)
gc.freeze()
