"""What the two packages declare, and what their commands load."""

import ast
import re
import subprocess
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.dependencies import installed_for
from tests.support.lab import ANSWER, ROOT

WHOLE, CLIENT = (tomllib.loads((ROOT / f / "pyproject.toml").read_text())["project"] for f in (".", "client"))
SOURCE = ("client/hotpool", "core", "speculation", "endpoints", "scheduler", "gateway")
SERVERS = {"fastapi", "starlette", "uvicorn", "uvloop", "sqlalchemy", "alembic", "redis", "mcp", "globus-compute-sdk"}
EXTRAS = ("agents", "parquet", "excel", "pdf")
IN_THEIR_OWN_ENVIRONMENTS = {"PIL", "transformers", "vllm", "globus_compute_endpoint"}
# SQLAlchemy and `zoneinfo` load these.
NEVER_IMPORTED = {"aiosqlite", "tzdata"}
# Their tools are wrapped for programs that have imported them already.
FRAMEWORKS = {"langchain-core", "langgraph", "langgraph-checkpoint", "langgraph-prebuilt", "pydantic-ai-slim"}
IN_NEWER_PYTHONS = {"compression"}

providers = cache(packages_distributions)


def declared(project, *extras):
    lines = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    return {canonicalize_name(requirement.name): requirement for requirement in map(Requirement, lines)}


def imported(*folders, but=None):
    """The distributions, by name."""
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py") if but not in file.parts]
    modules = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    tops = (
        {module.partition(".")[0] for module in modules}
        - sys.stdlib_module_names
        - IN_NEWER_PYTHONS
        - IN_THEIR_OWN_ENVIRONMENTS
    )
    foreign = [top for top in tops if not top.startswith(("hotpool", "tests", "benchmarks"))]
    return {canonicalize_name(name) for top in foreign for name in providers().get(top, [top])}


def test_hotpool_declares_just_what_it_imports():
    assert imported(*SOURCE) - FRAMEWORKS == declared(WHOLE, "agents").keys() - NEVER_IMPORTED


def test_the_client_declares_just_what_it_imports():
    assert (
        imported("client/hotpool", "core", "speculation", but="operator") - FRAMEWORKS
        == declared(CLIENT, *EXTRAS).keys()
    )


def test_what_the_tests_and_benchmarks_import_is_declared():
    assert imported("tests", "benchmarks") <= declared(WHOLE, "dev").keys()


def test_the_client_asks_for_the_same_versions_as_hotpool():
    assert declared(CLIENT, *EXTRAS).items() <= declared(WHOLE, "agents").items()
    assert CLIENT["requires-python"] == WHOLE["requires-python"]


def test_the_lock_file_meets_each_requirement():
    locked = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE))
    assert [name for name, wanted in declared(WHOLE, "dev").items() if locked[name] not in wanted.specifier] == []


def test_the_client_installs_at_most_45_packages_and_no_server():
    installed = installed_for(CLIENT["dependencies"]).keys()
    assert len(CLIENT["dependencies"]) < len(installed) <= 45
    assert not (SERVERS | {"pyarrow", "openpyxl", "pypdfium2"}) & installed


def run_listing_imports(lab, *args, env=None):
    command = [sys.executable, "-X", "importtime", *args]
    result = subprocess.run(command, env=lab.env | (env or {}), capture_output=True, text=True, check=True)
    return result.stdout, set(re.findall(r"\| +(\w+)", result.stderr))


def of_a_server(modules):
    return modules & {"hotpool_gateway", "hotpool_scheduler", *(name.replace("-", "_") for name in SERVERS)}


def test_help_loads_only_the_command_line(lab):
    output, loaded = run_listing_imports(lab, "-m", "hotpool", "--help")
    assert ("serve" in output, "typer" in loaded) == (True, True)
    assert not of_a_server(loaded)
    assert not loaded & {"hotpool_endpoints", "openai", "globus_sdk", "pydantic", "msgspec", "ruamel", "asyncio"}


def test_chat_loads_only_the_sdk(lab):
    env = {"HOTPOOL_URL": lab.engine().url, "HOTPOOL_API_KEY": "any"}
    output, loaded = run_listing_imports(lab, "-m", "hotpool", "chat", "Hi", env=env)
    assert (output, "openai" in loaded) == (ANSWER + "\n", True)
    assert not of_a_server(loaded)
    assert not loaded & {"hotpool_endpoints", "hotpool_speculation", "globus_sdk", "filelock", "rich", "ruamel"}
