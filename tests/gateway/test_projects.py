"""Projects: who pays, shared budgets, caps, their own keys, and statements."""

import asyncio
import csv
import io
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import openai
import pytest
from msgspec.structs import replace

from hotpool_core.calendar import DAY, HOUR, month_name, month_start
from hotpool_core.errors import SettingsError
from hotpool_core.gpus import IDLE
from hotpool_core.settings import load, parse
from hotpool_core.settings.access import Usage
from hotpool_gateway.accounting.projects.statements import Statements
from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.accounting.usage.tables import UsageRecord, gpu_time
from hotpool_gateway.storage.database import Database
from tests.support import batches
from tests.support.asking import ask
from tests.support.lab import QUESTION
from tests.support.oidc import Campus
from tests.support.servers import Redis
from tests.support.waiting import eventually

EACH = 44  # tokens of the scripted question and its answer
NAMES = "first", "second", "work", "capped", "keys", "typed"


@pytest.fixture(scope="module")
def gateway(module_lab):
    projects = {name: {"members": [name], "managers": [f"{name}-lead"]} for name in NAMES}
    projects["small"] = {"members": ["small"], "tokens_per_month": 10 * EACH}
    projects["roomy"] = {"members": ["roomy"], "tokens_per_month": 1000}
    url = module_lab.engine().url
    return module_lab.serve(
        projects=projects,
        models={"m": {"urls": [url]}, "closed": {"urls": [url], "allow": ["keys"]}},
        tool_servers={"s": {"url": module_lab.tool_server(module="stock_server").url}},
        agents={"agent": {"model": "m", "tool_servers": ["s"]}},
    )


def message(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def requests_by_project(gateway, person):
    return {
        row["project"]: row["requests"] for row in gateway.get("/admin/v1/usage", by="project", person=person)["data"]
    }


def test_the_header_or_the_key_picks_the_project_and_with_one_nothing_need_be_said(gateway):
    one, both = gateway.create_key("one", groups=["first"]), gateway.create_key("both", groups=["first", "second"])
    bound = gateway.ask(both, "POST", "/v1/keys", json={"name": "k", "project": "first"}).json()["key"]
    gateway.openai_as(both, project="second").chat.completions.create(model="m", messages=QUESTION)
    assert {gateway.chat("m", key=key).status_code for key in (one, bound, gateway.create_key("none"))} == {200}
    assert [requests_by_project(gateway, who) for who in ("one", "both", "none")] == [
        {"first": 1},
        {"first": 1, "second": 1},
        {"": 1},
    ]
    assert "several projects: first, second" in message(gateway.chat("m", key=both), 400)
    assert "Yours are: first, second" in message(gateway.chat("m", {"openai-project": "work"}, both), 403)
    assert "only for the project first" in message(gateway.chat("m", {"openai-project": "second"}, bound), 403)
    assert "Yours are: first." in message(
        gateway.ask(one, "POST", "/v1/keys", json={"name": "k", "project": "second"}), 403
    )
    [row] = gateway.get("/admin/v1/usage", by="month,project", person="one")["data"]
    assert row["month"] == month_name(time.time())


def test_batches_and_agents_are_charged_to_the_project(gateway):
    key = gateway.create_key("worker", groups=["first", "work"])
    client, lines = gateway.openai_as(key, project="work"), batches.jsonl(*map(batches.echo, range(3)))
    assert batches.ended(client, batches.submit(client, lines)).project == "work"
    ask(client, "chat", "agent", [{"calls": [["shelf", {"name": "a"}]]}, {}])
    assert requests_by_project(gateway, "worker") == {"work": 5}
    with pytest.raises(openai.BadRequestError, match="several projects"):
        batches.submit(gateway.openai_as(key), lines)


def test_members_share_a_budget_and_are_warned_before_it_runs_out(gateway):
    keys = [gateway.create_key(f"small {number}", groups=["small"]) for number in range(3)]
    replies = [gateway.chat("m", key=keys[number % 3], max_tokens=7) for number in range(12)]
    assert [reply.status_code for reply in replies] == [200] * 10 + [429] * 2
    assert ["x-hotpool-warning" in reply.headers for reply in replies[:10]] == [False] * 8 + [True] * 2
    assert "440 tokens a month of the project small" in message(replies[-1], 429)
    assert gateway.ask(keys[0], "POST", "/v1/models/m/warm").status_code == 429
    assert "100% of" in gateway.ask(keys[0], "GET", "/v1/whoami").json()["warnings"][0]
    [card] = gateway.ask(keys[0], "GET", "/v1/projects").json()["data"]
    assert (card["tokens"], card["tokens_per_month"], card["own"]["tokens"]) == (440, 440, 4 * EACH)


def test_one_members_open_ended_request_keeps_no_other_member_waiting(gateway):
    hog, other = (gateway.create_key(name, groups=["roomy"]) for name in ("hog", "other"))
    with gateway.stream("m", headers={"authorization": f"Bearer {hog}"}, script={"delay": 30}):
        assert gateway.chat("m", key=other).status_code == 200
        assert "your project's budget" in message(gateway.chat("m", {"prefer": "wait=1"}, hog), 429)


def test_a_manager_caps_a_member_and_nobody_else_may(gateway):
    lead, member, other = (
        gateway.create_key(name, groups=[group])
        for name, group in (("lead", "capped-lead"), ("a b", "capped"), ("c", "capped"))
    )
    assert gateway.chat("m", key=member).status_code == 200
    leads_key = gateway.ask(lead, "POST", "/v1/keys", json={"name": "k"}).json()["key"]
    path, cap = "/v1/projects/capped/caps/A B", {"tokens_per_month": EACH}
    assert [gateway.ask(key, "PUT", path, json=cap).status_code for key in (member, leads_key, lead)] == [403, 403, 200]
    assert "your cap in the project capped" in message(gateway.chat("m", key=member), 429)
    assert gateway.chat("m", key=other).status_code == 200
    listed = gateway.ask(lead, "GET", "/v1/projects/capped/members").json()["data"]
    assert [(row["name"], row["tokens"], row["tokens_per_month"]) for row in listed] == [
        ("a b", EACH, EACH),
        ("c", EACH, None),
    ]
    assert "Did you mean `a b`" in message(gateway.ask(lead, "PUT", "/v1/projects/capped/caps/a bb", json=cap), 404)
    assert gateway.ask(lead, "GET", "/v1/projects/first/members").status_code == 403
    gateway.ask(lead, "DELETE", path).raise_for_status()
    assert gateway.chat("m", key=member).status_code == 200
    assert gateway.get("/admin/v1/audit")["data"][0]["action"] == "project.cap"


def test_a_cap_on_a_key_holds_for_all_its_end_users_together(gateway):
    key = gateway.create_key("ui", groups=["first"], end_user_header="x-user")
    gateway.http.put("/v1/projects/first/caps/service:ui", json={"tokens_per_month": EACH}).raise_for_status()
    assert [gateway.chat("m", {"x-user": who}, key, max_tokens=7).status_code for who in "ab"] == [200, 429]


def test_an_agent_ends_when_its_callers_access_does(gateway, tmp_path):
    key, gate = gateway.create_key("leaver", groups=["first"]), tmp_path / "go"
    turns = [{"calls": [["add", {"item": "leaver's"}]], "gate": str(gate)}, {}]
    asked = len(gateway.lab.journal("request"))
    with ThreadPoolExecutor() as thread:
        reply = thread.submit(gateway.chat, "agent", key=key, script={"turns": turns})
        eventually(lambda: len(gateway.lab.journal("request")) > asked)
        gateway.http.delete(f"/admin/v1/keys/{gateway.ask(key, 'GET', '/v1/whoami').json()['key_id']}")
        gate.touch()
    assert "revoked" in message(reply.result(), 401)
    assert not gateway.lab.journal("tool", item="leaver's")


def test_a_projects_key_outlives_its_maker_and_has_no_more_access_than_they_had(gateway):
    def made_by(name, *groups):
        maker = gateway.create_key(name, groups=["keys-lead", *groups])
        key = gateway.ask(maker, "POST", "/v1/projects/keys/keys", json={"name": name}).json()["key"]
        gateway.http.delete(
            f"/admin/v1/keys/{gateway.ask(maker, 'GET', '/v1/whoami').json()['key_id']}"
        ).raise_for_status()
        return key

    inside, outside = made_by("student", "keys", "first"), made_by("secretary")
    assert [gateway.chat("closed", key=key).status_code for key in (inside, outside)] == [200, 403]
    assert requests_by_project(gateway, "keys/student") == {"keys": 1}
    assert gateway.ask(inside, "GET", "/v1/whoami").json()["groups"] == ["keys"]
    for path in ("/v1/keys", "/v1/projects/keys/keys"):
        assert gateway.ask(inside, "POST", path, json={"name": "more"}).status_code == 403


def test_the_commands(gateway):
    def run(key, *args):
        done = gateway.lab.hotpool(*args, env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": key})
        return done.stdout + done.stderr

    lead, member = (
        gateway.create_key("pi", groups=["typed-lead"]),
        gateway.create_key("=ada", groups=["typed", "first"]),
    )
    assert "several projects" in run(member, "chat", "-m", "m", "Hello")
    run(member, "chat", "-m", "m", "--project", "typed", "Hello")
    assert "may take 50 tokens" in run(lead, "projects", "cap", "typed", "=ada", "--tokens", "50")
    assert "Warning: 88% of the 50 tokens a month of your cap in the project typed" in run(member, "projects", "list")
    assert "50 tokens and 2 GPU-hours" in run(lead, "projects", "cap", "typed", "=ada", "--gpu-hours", "2")
    assert "no cap" in run(lead, "projects", "uncap", "typed", "=ada")
    [line] = csv.DictReader(io.StringIO(run(lead, "projects", "statement", "typed", "--csv")))
    assert (line["name"], line["model"], line["output_tokens"]) == ("'=ada", "m", "7")
    assert "=ada" in run(lead, "projects", "statement", "typed")
    assert "typed" in run(gateway.key, "projects", "statement")
    assert "month" in run(lead, "projects", "statement", "typed", "--month", "13/2026")
    key = run(lead, "projects", "create-key", "typed", "pipeline").split()[0]
    [listed] = json.loads(run(lead, "projects", "keys", "typed", "--json"))
    assert gateway.chat("m", key=key).status_code == 200
    run(lead, "projects", "revoke-key", "typed", listed["id"])
    assert gateway.chat("m", key=key).status_code == 401


def test_gpu_hours_run_out_and_budgets_outlast_a_restart_and_follow_a_reload(lab):
    projects = {
        "hours": {"members": ["hours"], "gpu_hours_per_month": 2},
        "few": {"members": ["few"], "tokens_per_month": EACH},
    }
    models = {"m": {"urls": [{"url": lab.engine().url, "cluster": "c"}]}}
    gateway = lab.serve(projects=projects, models=models, auth={"require_project": True})
    hours, few = (gateway.create_key(name, groups=[name]) for name in projects)
    assert [
        gateway.chat("m", key=key, max_tokens=7).status_code for key in (hours, few, gateway.create_key("none"))
    ] == [
        200,
        200,
        403,
    ]
    gateway.stop()

    async def hold_gpus():
        async with Database.open(load(gateway.config)) as database:
            row = {"hour": int(time.time()) // HOUR * HOUR, "model": "m", "cluster": "c", "gpu_seconds": 4 * HOUR}
            await database.change(gpu_time.insert().values(row))

    asyncio.run(hold_gpus())
    gateway.start().until_hot()
    assert "2 GPU-hours a month of the project hours" in message(gateway.chat("m", key=hours), 429)
    assert "tokens a month of the project few" in message(gateway.chat("m", key=few), 429)
    gateway.reload(projects={"hours": projects["hours"] | {"gpu_hours_per_month": 2.2}})
    assert "90% of the 2.2 GPU-hours" in gateway.chat("m", key=hours).headers["x-hotpool-warning"]
    assert gateway.chat("m", key=few).status_code == 403


@pytest.mark.parametrize("settled", [False, True])
async def test_the_statements_add_up_to_what_the_clusters_held(database, settled):
    reports = UsageReports(database, recorder := UsageRecorder(database, Usage()))
    start = month_start(month_start(time.time()) - DAY)
    blank = UsageRecord(0, "", "a", "a", "", "m", "c", "/", None, 200, 9, 0, False, 0, 1, None)
    for number, (moment, project) in enumerate(
        [(start, "p")] * 3 + [(start, "gone"), (start - 1, "p"), (start + DAY, "")]
    ):
        recorder.add(replace(blank, id=str(number), time=moment, project=project))
    held = [(0, "m", "c", 4), (DAY, "m", "c", 4), (2 * DAY, "m", "c", 1), (0, IDLE, "c", 3), (0, "m", "unused", 5)]
    for offset, model, cluster, hours in [*held, (-HOUR, "m", "c", 100)]:
        await database.change(
            gpu_time.insert().values(hour=start + offset, model=model, cluster=cluster, gpu_seconds=hours * HOUR)
        )
    await recorder.flush()
    if settled:
        await reports.charging.settle()
    rows, totals = await Statements(reports).of_all(month_name(start), ["p", "quiet"])
    assert [(row["project"], row["used_gpu_hours"], row["idle_gpu_hours"]) for row in rows] == [
        ("", 4, 7),
        ("gone", 1, 0.5),
        ("p", 3, 1.5),
        ("quiet", 0, 0),
    ]
    assert totals["gpu_hours"] == sum(hours for *_, hours in held)
    lines, own = await Statements(reports).of("p", month_name(start))
    assert ([(line["model"], line["gpu_hours"]) for line in lines], own) == ([("m", 3), (IDLE, 1.5)], rows[2])


@pytest.mark.slow
@pytest.mark.parametrize("longest", [{}, {"max_tokens": 7}])
async def test_fifty_members_on_two_gateways_overspend_by_at_most_an_answer_each(lab, postgresql, longest):
    budget, shared = 400 * EACH, {"database": postgresql.another_database(), "redis": Redis(lab).url}
    shared |= {"public_url": "http://127.0.0.1:9", "models": {"m": {"urls": [lab.engine().url]}}}
    gateways = [lab.serve(projects={"p": {"members": ["g"], "tokens_per_month": budget}}, **shared) for _ in range(2)]
    keys, answered = [gateways[0].create_key(f"member {number}", groups=["g"]) for number in range(50)], Counter()

    async def until_refused(http, gateway, key):
        body = {"model": "m", "messages": QUESTION, "script": {"delay": 0.02}, **longest}
        while True:
            async with http.post(f"{gateway.url}/v1/chat/completions", json=body, headers={"x-api-key": key}) as reply:
                if reply.status != 200:
                    return (await reply.json())["error"]["code"]
                answered[key] += (await reply.json())["usage"]["total_tokens"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        codes = await asyncio.gather(*(until_refused(http, each, key) for each in gateways for key in keys * 2))
    print(f"overspent by {(answered.total() - budget) / EACH:.1f} answers")
    assert (set(codes), len(answered)) == ({"insufficient_quota"}, 50)
    assert budget - 2 * EACH <= answered.total() <= budget + 50 * EACH
    eventually(lambda: gateways[1].get("/v1/projects/p")["tokens"] == answered.total())


@pytest.mark.slow
def test_a_known_members_request_awaits_neither_the_database_nor_the_provider(lab, postgresql):
    campus, budgets = Campus(lab), {"tokens_per_month": 10**6, "gpu_hours_per_month": 10}
    gateway = lab.serve(
        database=postgresql.another_database(),
        auth={"allow": ["g"], "oidc": {"campus": campus.settings()}},
        projects={"p": {"members": ["g"], **budgets}},
        models={"m": {"urls": [lab.engine().url]}},
    )
    campus.register(gateway.url)
    login = campus.log_in(gateway, person := campus.person("g")).json()["token"]
    key, unseen = (gateway.ask(login, "POST", "/v1/keys", json={"name": name}).json()["key"] for name in "ab")
    known = login, key, campus.token(person)
    assert [gateway.chat("m", key=secret).status_code for secret in known] == [200] * 3
    asked = campus.requests()
    with ThreadPoolExecutor() as threads:
        with postgresql.frozen():
            stuck = threads.submit(gateway.chat, "m", key=unseen)
            assert [gateway.chat("m", key=secret).status_code for secret in known * 3] == [200] * 9
            assert (stuck.done(), campus.requests()) == (False, asked)  # so no wait of theirs can have timed out
        assert stuck.result().status_code == 200
    eventually(lambda: gateway.get("/v1/projects/p")["tokens"] == 13 * EACH)


@pytest.mark.parametrize(
    ("member", "words"), [("/physics", "without the"), ("campsu:ada", "no provider"), ("ada@x.org", "no `auth.globus`")]
)
def test_a_member_who_could_never_match_is_named(member, words):
    with pytest.raises(SettingsError, match=words):
        parse(json.dumps({"models": {}, "projects": {"p": {"members": [member]}}}))
