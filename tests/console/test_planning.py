"""What if, proposals, dry runs in dialogs, the timeline and the status page."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from hotpool_core.calendar import DAY, HOUR
from tests.support import history
from tests.support.browser import confirm, flaws, only_refusals, press, sign_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(module_lab):
    lab = module_lab
    models = {
        "rare": lab.model(clusters={"full": {"gpus": 4}}, replicas={"predict": False}),
        "sleepy": lab.sleeper(clusters={"pooled": {"gpus": 1}}, replicas={"min": 0, "idle": "1s"}),
        "closed": lab.model(clusters={"away": {}}, replicas={"min": 0}, allow=["physics"]),
        "crashing": lab.model("--fail-start", "\x1b[31mno `memory`\x1b[0m", clusters={"away": {}}, replicas={"min": 0}),
    }
    clusters = {"full": {"max_jobs": 1}, "pooled": {"pool": {"gpus": 2}}, "away": {}}
    gateway, start = lab.gateway(clusters=clusters, models=models), time.time() - 2 * DAY
    history.record(gateway, [(start + offset, "rare", 60) for offset in range(0, 2 * DAY, 16 * HOUR)], waited=40)
    history.record(gateway, [(start + HOUR, "rare", 60)], status=502).start().until_replicas("ready", model="rare")
    return gateway


def test_a_change_is_replayed_both_ways_before_it_is_saved(admin, gateway):
    for path, label, value in (("models/rare", "Min", "0"), ("clusters/pooled", "The pool's least jobs", "1")):
        admin.goto(f"admin/{path}")
        admin.get_by_label(label).fill(value)
        press(admin, "What if")
        expect(admin.locator("#replay").get_by_role("row", name="GPU-hours").locator(".num").last).to_have_text(
            re.compile("^-" if value == "0" else r"^\+")
        )
        expect(admin.locator("#replay path")).to_have_count(4)
        expect(admin.locator("#replay")).to_contain_text("The replay has no batches")
        assert (gateway.get(f"/admin/v1/{path}")["overrides"], flaws(admin)) == ({}, [])
    press(admin, "Save")
    expect(admin.get_by_role("dialog")).to_contain_text("A job with 2 GPUs is submitted to pooled")
    confirm(admin)
    eventually(lambda: len(gateway.jobs("running")) == 2)
    gateway.http.patch("/admin/v1/clusters/pooled", json={"pool_min_jobs": None})


def test_a_proposal_is_applied_with_one_button(admin, gateway):
    admin.get_by_role("link", name="Savings").click()
    press(admin, "Find savings")
    expect(first := admin.locator("#replay article").first).to_contain_text(
        re.compile(r"rare: min 0.*It saves \d+ GPU-hours")
    )
    press(first, "Apply")
    confirm(admin)
    eventually(lambda: gateway.get("/admin/v1/models/rare")["overrides"] == {"min": 0})
    gateway.http.delete("/admin/v1/models/rare/overrides")


def test_a_dialog_names_the_model_that_goes_offline(admin, gateway):
    admin.goto(f"admin/replicas/{gateway.until_replicas('ready', model='rare')[0]['id']}")
    press(admin, "Restart")
    expect(admin.get_by_role("dialog")).to_contain_text("Offline until another replica is ready: rare.")
    expect(admin.get_by_role("dialog").locator("code").first).to_have_text("max_jobs")
    assert flaws(admin) == []
    admin.goto("admin/clusters/full")
    press(admin, "Drain the cluster")
    expect(admin.get_by_role("dialog")).to_contain_text("Goes offline: rare.")


def test_warming_says_why_nothing_can_start_and_a_start_that_fails_has_no_estimate(admin, gateway):
    gateway.http.post("/admin/v1/clusters/away/drain")
    admin.goto("admin/models/crashing")
    press(admin, "Warm now")
    expect(admin.locator("#toast")).to_contain_text("away is draining")
    gateway.http.post("/admin/v1/clusters/away/resume")
    admin.goto("chat?model=crashing")
    admin.get_by_label("Message").fill("Hello")
    press(admin, "Send")
    expect(admin.locator(".assistant small")).to_contain_text(re.compile(r"its last \d+ starts failed\.$"))
    admin.goto(f"admin/replicas/{gateway.replicas('failed')[0]['id']}")
    for part in ("#words", "#log"):
        expect(admin.locator(part)).to_contain_text("no `memory`")
        expect(admin.locator(part)).not_to_contain_text("[31m")


def test_the_timeline_has_each_job_its_replicas_and_the_reasons(admin, gateway):
    gateway.chat("sleepy").raise_for_status()
    [replica] = gateway.until_replicas("asleep", model="sleepy")
    admin.get_by_role("link", name="Timeline").click()
    job = admin.locator(f"#{replica['job']}")
    expect(job).to_contain_text("queued for")
    expect(job.locator(f"#lane-{replica['id']} svg")).to_have_attribute(
        "aria-label", re.compile("loading.*ready.*asleep")
    )
    job.get_by_text("and why").click()
    expect(job.locator(".changes")).to_contain_text(gateway.reasons("sleep")[0].replace("`", ""))


def test_a_user_sees_availability_and_the_maintenance_of_their_own_models(page, gateway):
    start = datetime.now(UTC) + timedelta(days=3)
    windows = [{"start": start.isoformat(), "end": (start + timedelta(hours=2)).isoformat()}]
    gateway.http.put("/admin/v1/clusters/away/maintenance", json={"windows": windows}).raise_for_status()
    sign_in(page, key := gateway.create_key("user")).get_by_role("link", name="Status").click()
    expect(page.locator("#model-rare .num")).to_have_text(["75%", "40 s", "100%"])
    expect(page.locator("#maintenance small")).to_have_text("Offline then: crashing")
    expect(page.get_by_role("main")).not_to_contain_text("closed")
    assert "75.00%" in gateway.lab.hotpool("status", env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": key}).stdout


def test_a_window_in_the_past_is_refused_at_its_field(admin):
    admin.goto("admin/clusters/away")
    for label, day in (("Start", 1), ("End", 2)):
        admin.locator("#maintenance").get_by_label(label).fill(f"2020-01-0{day}T09:00")
    press(admin, "Declare a window")
    expect(admin.locator("#maintenance label", has_text="End")).to_contain_text("in the past")
    only_refusals(admin, 400)


def test_a_snippet_says_what_to_fill_in_where_no_new_key_would_work(admin, gateway):
    admin.goto("models?model=closed")
    expect(admin.locator("#snippets")).to_contain_text("only as an admin")
    personal = gateway.ask(gateway.create_key("u"), "POST", "/v1/keys", json={"name": "k"}).json()["key"]
    first = admin.context.cookies()
    admin.goto("sign-in")
    admin.get_by_label("API key").fill(personal)
    admin.keyboard.press("Enter")
    expect(admin.locator("#snippets")).to_contain_text("put the key that you signed in with")
    admin.context.add_cookies(first)
    admin.goto("models")
    expect(admin.get_by_label("API key")).to_be_visible()  # the first session ended when the second began
