"""A production deployment on one machine, steady traffic for it, and the faults that it must survive."""

import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import openai
import psutil

from tests.support import batches
from tests.support.lab import QUESTION, alive
from tests.support.nginx import Nginx
from tests.support.proxy import Proxy
from tests.support.servers import Redis, postgres
from tests.support.slurm import slurm_cluster
from tests.support.waiting import eventually

CLIENTS = 6
PATIENCE = 120


class Production:
    """nginx with TLS, two gateways, PostgreSQL, Redis, and a replica on each of two Slurm clusters."""

    def __init__(self, lab, stack, slots):
        self.slots = slots  # of each replica
        self.lab, self.nginx, self.redis, self.postgres = (
            lab,
            Nginx(lab),
            Redis(lab),
            stack.enter_context(postgres(lab)),
        )
        self.slurms = {name: stack.enter_context(slurm_cluster(lab)) for name in ("east", "west")}
        self.proxies = {name: Proxy(lab) for name in self.slurms}
        clusters = {
            name: slurm.settings(lab, ca_file=self.nginx.ca_file, proxy=self.proxies[name].url)
            for name, slurm in self.slurms.items()
        }
        settings = {
            "public_url": self.nginx.url,
            "database": self.postgres.url,
            "redis": self.redis.url,
            "drain_notice": "1s",
            "drain_timeout": "10s",  # the batch's last line holds a slot until the end
            "link": {"heartbeat": "2s"},
            "limits": {"concurrent": 4 * slots},
            "clusters": clusters,
            "models": {"m": lab.model("--weights", "w", replicas={"min": 2, "max": 2, "concurrency": slots})},
        }
        self.gateways = [lab.gateway(**settings) for _ in range(2)]
        for gateway in self.gateways:
            gateway.start()
            stack.callback(lambda gateway=gateway: gateway.process.kill())
        self.nginx.start(*self.gateways)
        self.client = self.client_as(self.gateways[0].key)
        self.until_whole()

    def client_as(self, key):
        http = httpx2.Client(verify=self.nginx.trust, trust_env=False, timeout=PATIENCE, limits=httpx2.Limits())
        return openai.OpenAI(base_url=f"{self.nginx.url}/v1", api_key=key, max_retries=0, http_client=http)

    def processes(self, asking=None):
        reply = (asking or self.gateways[0]).http.get("/admin/v1/gateways")
        return reply.json()["data"] if reply.status_code == 200 else []

    def until_whole(self):
        """Two live processes, of which one leads, each with links to two ready replicas."""

        def whole():
            pids, found = {gateway.process.pid for gateway in self.gateways}, self.processes()
            if {each["pid"] for each in found} != pids or sum(each["leader"] for each in found) != 1:
                return False
            return all(
                gateway.metric("hotpool_replicas_ready", gateway=each["id"]) == 2
                for gateway, each in zip(self.gateways, found, strict=True)
            )

        eventually(whole, PATIENCE)

    def leader_and_other(self):
        [pid] = eventually(lambda: [each["pid"] for each in self.processes() if each["leader"]])
        return sorted(self.gateways, key=lambda gateway: gateway.process.pid != pid)

    def until_it_leads(self, gateway):
        """Returns the seconds that this took."""
        began = time.monotonic()
        eventually(
            lambda: any(p["leader"] and p["pid"] == gateway.process.pid for p in self.processes(gateway)), PATIENCE
        )
        return round(time.monotonic() - began, 1)

    def kill_the_leader(self):
        leader, other = self.leader_and_other()
        leader.stop(signal.SIGKILL)
        took = self.until_it_leads(other)
        require_answers(self.client)
        leader.start()
        return f"another led after {took} s"

    def freeze_the_leader(self):
        """With a job to replace, and batch lines in its hands."""
        leader, other = self.leader_and_other()
        leader.process.send_signal(signal.SIGSTOP)
        took = self.until_it_leads(other)
        require_answers(other.openai)  # nginx would send some to the frozen one, where they wait
        [old, _] = other.replicas("ready")
        other.http.post(f"/admin/v1/replicas/{old['id']}/restart").raise_for_status()
        eventually(lambda: [r for r in other.replicas(replaces=old["id"]) if r["job_id"]], PATIENCE)
        leader.process.send_signal(signal.SIGCONT)
        # It may have the batch's last line, and then it drains until the faults are over.
        eventually(lambda: other.replicas(id=old["id"])[0]["state"] in ("draining", "stopped"), PATIENCE)
        return f"another led after {took} s"

    def kill_a_node(self):
        engine = self._an_engine()
        engine.parent().parent().kill()
        eventually(lambda: not alive(engine.pid))
        require_answers(self.client)
        self._until_replaced()

    def kill_an_engine(self):
        self._an_engine().kill()
        require_answers(self.client)
        self._until_replaced()

    def preempt_a_job(self):
        self._an_engine()
        replica = self.gateways[0].replicas("ready")[0]
        self.slurms[replica["cluster"]].preempt(replica["job_id"])
        require_answers(self.client)
        self._until_replaced()

    def restart_redis(self):
        self._outage(self.redis, "hotpool_redis_up")

    def restart_postgres(self):
        self._outage(self.postgres, "hotpool_database_up")

    def cut_the_links_of_a_cluster(self):
        """Of one that has a replica: after failures, the other may have none."""
        proxy = self.proxies[self.gateways[0].replicas("ready")[0]["cluster"]]
        proxy.process.kill()
        proxy.process.wait()
        self.gateways[0].until_replicas(connected=False, state="ready")
        with ThreadPoolExecutor() as threads:  # if both replicas are there, these must wait for the links
            asked = threads.submit(require_answers, self.client)
            proxy.start()
        asked.result()

    def restart_the_gateways_in_turn(self):
        for gateway in self.gateways:
            assert gateway.stop() == 0
            require_answers(self.client)
            gateway.start()
            eventually(lambda gateway=gateway: gateway.http.get("/ready").status_code == 200)

    def _outage(self, server, gauge):
        """Known callers are served throughout."""
        server.stop()
        for gateway in self.gateways:
            eventually(
                lambda gateway=gateway: any(
                    line.startswith(gauge) and line.endswith(" 0.0")
                    for line in gateway.http.get("/metrics").text.splitlines()
                )
            )
            require_answers(gateway.openai)
        server.start()

    def _an_engine(self):
        self._engines = {entry["pid"] for entry in self.lab.journal("started")}
        return psutil.Process(min(filter(alive, self._engines)))

    def _until_replaced(self):
        eventually(lambda: len(self.lab.journal("started")) > len(self._engines), PATIENCE)

    def require_nothing_left_over(self):
        """No job is stray or double, and every slot can be had."""
        gateway = self.gateways[0]

        def jobs_match():
            live = {(r["cluster"], r["job_id"]) for r in gateway.replicas() if not r["ended_at"]}
            return len(live) == 2 and live == {
                (name, job) for name, slurm in self.slurms.items() for job in slurm.jobs()
            }

        eventually(jobs_match, PATIENCE)
        stored = gateway.get("/admin/v1/replicas", ended_within=1e6)["data"]
        for name, slurm in self.slurms.items():
            submitted = Counter(slurm.run("squeue", "-h", "--states=all", "-p", "gpu", "-o", "%k").split())
            assert set(submitted.values()) <= {1}, submitted
            assert submitted.keys() <= {replica["id"] for replica in stored if replica["cluster"] == name}
        gate, before = self.lab.folder / "all slots taken", len(self.lab.journal("request"))
        with ThreadPoolExecutor(2 * self.slots) as threads:
            outcomes = threads.map(lambda number: ask(self.client, number, gate=str(gate)), range(2 * self.slots))
            try:
                eventually(lambda: len(self.lab.journal("request")) == before + 2 * self.slots)
            finally:
                gate.touch()
            assert set(outcomes) == {"whole"}


FAULTS = [
    Production.kill_the_leader,
    Production.kill_a_node,
    Production.restart_redis,
    Production.kill_an_engine,
    Production.restart_postgres,
    Production.preempt_a_job,
    Production.cut_the_links_of_a_cluster,
    Production.freeze_the_leader,
    Production.restart_the_gateways_in_turn,
]
CUTS = [
    Production.kill_an_engine,
    Production.kill_a_node,
    Production.cut_the_links_of_a_cluster,
    Production.preempt_a_job,
]


@contextmanager
def production(lab, slots=16):
    with ExitStack() as stack:
        yield Production(lab, stack, slots)


def ask(client, number, **script):
    """`whole`, or the error that the SDK raised. Anything else is a broken promise, and fails."""
    tokens = [f"{number}.{index} " for index in range(10)]
    request = {"model": "m", "messages": QUESTION, "extra_body": {"script": {"tokens": tokens, **script}}}
    try:
        if number % 4:
            chunks = client.chat.completions.create(**request, stream=True)
            text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        else:
            text = client.chat.completions.create(**request).choices[0].message.content
    except (openai.APIConnectionError, httpx2.TransportError):
        return "connection error"
    except openai.APIError as error:
        return error.code or "error"
    assert text == "".join(tokens)
    return "whole"


def require_answers(client):
    """To a plain request and three streams, all begun now."""
    outcomes = [ask(client, number) for number in range(4)]
    assert outcomes == ["whole"] * 4, outcomes


@contextmanager
def traffic(client, clients=CLIENTS, delay=0.03):
    """Gives the outcomes' counts, at its end, of the requests that ran within it."""
    outcomes, over, numbers = [], threading.Event(), itertools.count()

    def keep_asking():
        while not over.is_set():
            outcomes.append(ask(client, next(numbers), delay=delay))
            over.wait(0 if outcomes[-1] == "whole" else 0.2)

    with ThreadPoolExecutor(clients) as threads:
        running, counts = [threads.submit(keep_asking) for _ in range(clients)], Counter()
        try:
            eventually(lambda: len(outcomes) >= clients)
            before = len(outcomes)
            yield counts
        finally:
            over.set()
    for each in running:
        each.result()
    counts.update(outcomes[before:])


def suffer(site, faults, lines):
    """Yields each fault's name, note and outcomes. New requests must be answered while each lasts, and after it.

    A batch runs throughout: its last line waits for the end.
    """
    gate, first = site.lab.folder / "faults over", site.gateways[0]
    for gateway in site.gateways:  # so that each knows the keys before any outage
        gateway.chat("m").raise_for_status()
    slow = [batches.echo(number, delay=2) for number in range(lines - 1)]
    batch = batches.submit(site.client, [*slow, batches.echo(lines - 1, gate=str(gate))])
    for fault in faults:
        with traffic(site.client) as outcomes:
            note = fault(site)
            site.until_whole()
            require_answers(site.client)
        yield fault.__name__.replace("_", " "), note, outcomes
    gate.touch()
    done = batches.ended(site.client, batch, timeout=PATIENCE + lines / 5)
    assert batches.answers(site.client, done) == batches.echoes(range(lines))
    rows = first.get("/admin/v1/usage/requests", limit=100_000)["data"]
    assert len(rows) < 100_000
    assert sum(row["route"] == "/v1/batches" for row in rows) == done.request_counts.completed == lines
    site.require_nothing_left_over()
