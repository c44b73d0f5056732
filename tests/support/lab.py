"""Starts real Hotpool processes in a folder, and ends all that they leave behind."""

import asyncio
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx2
import openai
import psutil

from hotpool_core.settings import load
from hotpool_gateway.identity.keys import Keys, ServiceKeyRequest
from hotpool_gateway.storage.database import Database
from tests.support.forked import Forked
from tests.support.ports import free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parent.parent.parent
HOTPOOL = [sys.executable, "-m", "hotpool"]
SCRIPTED = [sys.executable, "-m", "tests.support.scripted_engine"]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ANSWER = "The capital of France is Paris."
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # by default each new client reads every root certificate


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def json_lines(path):
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class GrowingFile:
    """JSON lines that others append, each decoded once."""

    def __init__(self, path):
        self.path, self._entries, self._read, self._lock = path, [], 0, threading.Lock()

    def entries(self):
        with self._lock, suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._read)
            for line in file.read().split(b"\n")[:-1]:
                self._entries.append(json.loads(line))
                self._read += len(line) + 1
        return list(self._entries)


class Lab:
    forks = False  # the tests do, to save time. Benchmarks measure processes as they really start

    def __init__(self, folder):
        self.folder = folder
        self.journal_file = folder / "journal.jsonl"
        self._journal = GrowingFile(self.journal_file)
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # it would double the time that each process takes to start
        self.env = inherited | {
            "HOTPOOL_TEST_LAB": uuid.uuid4().hex,  # marks every descendant, whoever its parent becomes
            "SPT_NOENV": "1",  # or a process that renames itself, as vLLM's do, wipes that mark
            "HOTPOOL_CONFIG": str(folder / "config"),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "tests" / "support" / "site"), str(ROOT)]),
            "HF_HUB_OFFLINE": "1",
        }
        # What a cluster's `env` needs, for its jobs to be the lab's too.
        self.job_env = {name: self.env[name] for name in ("HOTPOOL_TEST_LAB", "PYTHONPATH", "SPT_NOENV")}
        self.job_env["HOTPOOL_NODE_ADDRESS"] = "127.0.0.1"
        self._children = []
        self._gateways = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for gateway in self._gateways:
            gateway.http.close()
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        for child in self._children:
            child.kill()
            child.wait()

    def processes(self):
        # What the system shows of a forked process's environment is its parent's.
        found, own = [], {child.pid for child in self._children if child.poll() is None}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.pid in own or process.environ().get("HOTPOOL_TEST_LAB") == self.env["HOTPOOL_TEST_LAB"]
                if ours and alive(process.pid):
                    found.append(process)
        return found

    def command_lines(self):
        """By process, leaving out any that ends meanwhile."""
        found = {}
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                found[process] = process.cmdline()
        return found

    def spawn(self, *argv, log, env=None, **options):
        with (self.folder / log).open("ab") as output:
            child = subprocess.Popen(
                [str(word) for word in argv],
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "cwd": self.folder} | options,
                env=self.env | (env or {}),
            )
        self._children.append(child)
        return child

    def start_module(self, *args, log, env=None):
        """As `python -m` does."""
        if not self.forks:
            return self.spawn(sys.executable, "-m", *args, log=log, env=env)
        return self._fork(args, env, os.devnull, self.folder / log, self.folder / log)

    def start_hotpool(self, *args, log, env=None):
        return self.start_module("hotpool", *args, log=log, env=env)

    def hotpool(self, *args, env=None, input="", timeout=60):
        if not self.forks:
            options = {"capture_output": True, "text": True, "cwd": self.folder, "timeout": timeout}
            return subprocess.run([*HOTPOOL, *map(str, args)], env=self.env | (env or {}), input=input, **options)
        with tempfile.TemporaryDirectory() as folder:
            given, *outputs = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
            given.write_text(input)
            status = self._fork(["hotpool", *args], env, given, *outputs).wait(timeout)
            return subprocess.CompletedProcess(args, status, *(output.read_text() for output in outputs))

    def _fork(self, args, env, *streams):
        streams[1].touch()  # it may be read before the child has opened it
        self._children.append(child := Forked(args, self.env | (env or {}), self.folder, streams))
        return child

    def read(self, log):
        return (self.folder / log).read_text()

    def model(self, *flags, **settings):
        """Settings for a model that nodes serve with the scripted engine."""
        flags = ["--port", "{port}", "--served-model-name", "{model}", "--journal", self.journal_file, *flags]
        return {"command": [*SCRIPTED, *map(str, flags)], **settings}

    def sleeper(self, *flags, **settings):
        """A model for a pool, which starts when it is asked for."""
        return self.model("--sleeps", *flags, **{"sleep": True, "replicas": {"min": 0}} | settings)

    def fake_vllm(self, *flags):
        """A program named `vllm` that is the scripted engine."""
        program = self.folder / "bin" / "vllm"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f'#!/bin/sh\nexec {" ".join([*SCRIPTED, *flags])} --journal {self.journal_file} "$@"\n')
        program.chmod(0o755)
        return program

    def engine(self, *flags, port=None):
        """A scripted engine that already runs, for `urls`."""
        port = port or free_port()
        child = self.start_module(
            SCRIPTED[-1], "--port", port, "--journal", self.journal_file, *flags, log="engines.log"
        )
        eventually(lambda: listens(port))
        child.url = f"http://127.0.0.1:{port}/v1"
        return child

    def tool_server(self, *args, module="tool_server", port=None):
        port = port or free_port()
        child = self.start_module(f"tests.support.{module}", port, self.journal_file, *args, log="tools.log")
        eventually(lambda: listens(port))
        child.url = f"http://127.0.0.1:{port}/mcp"
        return child

    def journal(self, event, **match):
        entries = self._journal.entries()
        return [entry for entry in entries if entry["event"] == event and match.items() <= entry.items()]

    def gateway(self, *, env=None, verify=_TRUSTS_NOBODY, key=None, **settings):
        """With a `key`, its database is left untouched until it starts."""
        self._gateways.append(gateway := Gateway(self, settings, env, verify, key))
        return gateway

    def serve(self, *, hot=True, **settings):
        gateway = self.gateway(**settings).start()
        if hot:
            gateway.until_hot()
        return gateway


class Gateway:
    """A `hotpool serve` process, and clients for it."""

    def __init__(self, lab, settings, env, verify, key):
        self.lab, self.env, self.port = lab, env, free_port()
        self.url = f"{'https' if 'tls' in settings else 'http'}://127.0.0.1:{self.port}"
        self.config = lab.folder / "hotpool.yaml"
        self.log_name = f"gateway-{self.port}.log"
        self._log = GrowingFile(lab.folder / self.log_name)
        self.settings = settings
        self.configure()
        self.key = key or self.create_key("admin", admin=True)
        self.http = self.http_as(self.key, verify=verify)

    def configure(self, **changes):
        self.settings |= changes
        self.config.write_text(json.dumps(self.settings, indent=1, default=str))

    def create_key(self, name, **options):
        """In this process, which is quicker than `hotpool keys create`, and in a thread, for async tests."""

        async def create():
            async with Database.open(load(self.config, self.env or {})) as database:
                return (await Keys(database).create_for_service(ServiceKeyRequest(name=name, **options))).key

        with ThreadPoolExecutor() as thread:
            return thread.submit(asyncio.run, create()).result()

    def start(self):
        arguments = ["serve", "-c", self.config, "--port", self.port]
        self.process = self.lab.start_hotpool(*arguments, log=self.log_name, env=self.env)
        eventually(lambda: self.process.poll() is not None or listens(self.port))
        assert self.process.poll() is None, self.lab.read(self.log_name)
        assert self.http.get("/health").status_code == 200
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def reload(self, **changes):
        """Returns the error, if there is one."""

        def verdicts():
            return [line["message"] for line in self.log() if line["message"].startswith("the settings were")]

        eventually(self._hot_ones_are_stored_as_ready)
        before = len(verdicts())
        self.configure(**changes)
        self.process.send_signal(signal.SIGHUP)
        return eventually(lambda: verdicts()[before:])[0].partition(": ")[2] or None

    def until_hot(self, timeout=90):
        eventually(lambda: all(model["status"] == "hot" for model in self.get("/v1/models")["data"]), timeout)
        eventually(self._hot_ones_are_stored_as_ready)

    def _hot_ones_are_stored_as_ready(self):
        """That comes a moment later, and until then new settings replace a replica without a hand-over."""
        hot = {model["id"] for model in self.get("/v1/models")["data"] if model["status"] == "hot"}
        replicas = [replica for replica in self.replicas() if replica["model"] in hot]
        ready = {replica["model"] for replica in replicas if replica["ready_at"] or not replica["managed"]}
        return all(replica["model"] in ready for replica in replicas)

    def get(self, path, **params):
        return self.http.get(path, params=params).raise_for_status().json()

    def replicas(self, state=None, **match):
        match |= {"state": state} if state else {}
        return [replica for replica in self.get("/admin/v1/replicas")["data"] if match.items() <= replica.items()]

    def jobs(self, state=None):
        return [job for job in self.get("/admin/v1/jobs")["data"] if state in (None, job["state"])]

    def reasons(self, action, **match):
        """Of its decisions, the oldest first."""
        decisions = reversed(self.get("/admin/v1/decisions", limit=10_000)["data"])
        return [each["reason"] for each in decisions if (match | {"action": action}).items() <= each.items()]

    def until_replicas(self, state, count=1, timeout=90, **match):
        return eventually(lambda: len(found := self.replicas(state, **match)) >= count and found, timeout)

    def chat(self, model, headers=None, key=None, **fields):
        headers = (headers or {}) | ({"authorization": f"Bearer {key}"} if key else {})
        body = {"model": model, "messages": QUESTION, **fields}
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def stream(self, model, path="/v1/chat/completions", headers=None, **fields):
        body = {"model": model, "messages": QUESTION, "stream": True, **fields}
        return self.http.stream("POST", path, json=body, headers=headers)

    def ask(self, key, method, path, **options):
        return self.http.request(method, path, headers={"authorization": f"Bearer {key}"}, **options)

    def metric(self, name, **labels):
        lines = [
            line for line in self.http.get("/metrics").text.splitlines() if line.startswith((name + "{", name + " "))
        ]
        chosen = [line for line in lines if all(f'{label}="{value}"' in line for label, value in labels.items())]
        return sum(float(line.rpartition(" ")[2]) for line in chosen)

    def log(self):
        return self._log.entries()

    def http_as(self, key, **options):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        options = {"verify": _TRUSTS_NOBODY} | options
        return httpx2.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, **options)

    def openai_as(self, key, **options):
        http = openai.DefaultHttpxClient(verify=_TRUSTS_NOBODY)
        options = {"max_retries": 0, "_strict_response_validation": True, "http_client": http} | options
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, **options)

    @cached_property
    def openai(self):
        return self.openai_as(self.key)

    @cached_property
    def anthropic(self):
        import anthropic  # which takes seconds, and few tests need

        return anthropic.Anthropic(base_url=self.url, api_key=self.key, max_retries=0)


def data_of(stream_text):
    """A stream's events, decoded; [DONE] stays text."""
    lines = [line[6:] for line in stream_text.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def text_of(stream_text):
    chunks = [event for event in data_of(stream_text) if event != "[DONE]" and event.get("choices")]
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
