"""Both packages, installed outside the checkout.

To stay offline, each environment gets links to this one's copies of the dependencies that its package declares, and
to no others.
"""

import os
import subprocess
import sys
import venv
from importlib.metadata import distribution, distributions

import pytest
import uv
from typer.main import get_command

from hotpool import __version__
from hotpool.cli import app
from tests.support.dependencies import installed_for
from tests.support.lab import ANSWER, ROOT
from tests.support.programs import missing, require
from tests.support.up import Up

pytestmark = pytest.mark.slow

AGENT = """
import hotpool
tools = hotpool.Toolbox(patterns=hotpool.Patterns())
print(hotpool.run_agent(hotpool.connect(), model="m", messages=[{"role": "user", "content": "Hi"}], tools=tools).text)
"""


class Environment:
    def __init__(self, lab, *packages):
        self.lab, self.folder = lab, lab.folder / "venv"
        venv.create(self.folder, symlinks=True)
        [self.site] = self.folder.glob("lib/*/site-packages")
        for package in packages:
            self.install(package)

    def install(self, package):
        run_uv(self.lab, "pip", "install", "--no-deps", "--python", self.folder, package)
        declared = [line for own in distributions(path=[str(self.site)]) for line in own.requires or ()]
        for dependency in installed_for(declared).values():
            for top in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
                if not (self.site / top).exists():
                    (self.site / top).symlink_to(dependency.locate_file(top))

    def run(self, program, *args, env=None):
        options = {"capture_output": True, "text": True, "cwd": self.lab.folder, "env": self.lab.env | (env or {})}
        return subprocess.run([self.folder / "bin" / program, *args], **options)


def run_uv(lab, *args):
    build_tools = str(distribution("hatchling").locate_file(""))
    options = ["--quiet", "--offline", "--no-config", "--no-cache", "--no-build-isolation"]
    subprocess.run([uv.find_uv_bin(), *args, *options], env=lab.env | {"PYTHONPATH": build_tools}, check=True)


def package(lab, source, subdirectory=""):
    if source == "git":
        require("git")
        url = f"git+file://{ROOT}" if (ROOT / ".git").exists() else missing("this is not a git checkout")
        return f"{url}#subdirectory={subdirectory}" if subdirectory else url
    out, way = lab.folder / "dist" / subdirectory, {"wheel": ["--wheel"], "sdist's wheel": []}[source]
    run_uv(lab, "build", *way, "--python", sys.executable, "--out-dir", out, ROOT / subdirectory)
    return next(out.glob("*.whl"))


@pytest.fixture(scope="module")
def service(module_lab):
    gateway = module_lab.serve(models={"m": {"urls": [module_lab.engine().url]}})
    return {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}


@pytest.fixture(scope="module")
def client(module_lab):
    return Environment(module_lab, package(module_lab, "wheel", "client"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_hotpool_serves_a_chat(lab, source):
    installed = Environment(lab, package(lab, source))
    env = {"PATH": f"{lab.fake_vllm().parent}{os.pathsep}{os.environ['PATH']}"}
    up = Up(lab, command=[installed.folder / "bin" / "hotpool"], env=env, timeout=180)
    chat = installed.run("hotpool", "chat", "Hi", env={"HOTPOOL_URL": up.url, "HOTPOOL_API_KEY": up.key})
    assert chat.stdout == ANSWER + "\n", chat.stderr


@pytest.mark.parametrize("source", ["wheel", "sdist's wheel", "git"])
def test_the_client_gets_an_answer(lab, service, source):
    installed = Environment(lab, package(lab, source, "client"))
    chat = installed.run("hotpool", "chat", "Hi", env=service)
    assert chat.stdout == ANSWER + "\n", chat.stderr
    own = {path.name for path in installed.site.glob("hotpool*")}
    assert own == {"hotpool", "hotpool_core", "hotpool_speculation", f"hotpool_client-{__version__}.dist-info"}


def test_the_client_has_the_library_and_runs_batches(client, service):
    agent = client.run("python", "-c", AGENT, env=service)
    assert agent.stdout == ANSWER + "\n", agent.stderr
    (client.lab.folder / "in.txt").write_text("Hi")
    assert client.run("hotpool", "batch", "run", "in.txt", "-m", "m", "-o", "out.csv", env=service).returncode == 0
    assert ANSWER in client.lab.read("out.csv")
    assert "pip install openai-agents" in client.run("python", "-c", "import hotpool.openai_agents").stderr


def test_each_command_that_the_client_lacks_says_what_to_install(client):
    shown = {line.split()[1] for line in client.run("hotpool", "--help").stdout.splitlines() if line.startswith("│")}
    lacking = get_command(app).commands.keys() - shown
    assert ("serve" in lacking, "admin" in lacking) == (True, False)
    for words in [*([name, "--any", "words"] for name in lacking), ["keys", "list", "-c", "hotpool.yaml"]]:
        result = client.run("hotpool", *words)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert "needs the package `hotpool`" in result.stderr


def test_with_both_installed_an_operator_is_stopped_only_if_their_versions_differ(lab):
    both = Environment(lab, package(lab, "wheel"), package(lab, "wheel", "client"))
    assert both.run("hotpool", "serve", "--help").returncode == 0
    metadata = both.site / f"hotpool-{__version__}.dist-info" / "METADATA"
    metadata.write_text(metadata.read_text().replace(f"Version: {__version__}", "Version: 0.0.1"))
    assert "pip uninstall hotpool hotpool-client" in both.run("hotpool", "serve", "--help").stderr
