from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import confirm, only_refusals, press, sign_in, tab
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MARKUP = "<img/src=x/onerror=alert(1)>"


@pytest.fixture(scope="module")
def gateway(module_lab):
    def cold(cluster, *flags):
        return module_lab.model(*flags, clusters={cluster: {}}, replicas={"min": 0, "max": 3})

    models = {
        "org/m": cold("east"),
        "moving": cold("west"),
        MARKUP: cold("east", "--fail-start", f"no {MARKUP} memory"),
    }
    models["moving"]["clusters"]["spare"] = {}
    return module_lab.serve(hot=False, clusters={"east": {}, "west": {}, "spare": {}}, models=models)


def test_raising_a_minimum_brings_a_replica_that_can_be_read_restarted_and_drained(admin, gateway):
    watching = admin.context.new_page()
    watching.goto("admin")
    admin.get_by_role("link", name="org/m").click()
    admin.get_by_label("Min").fill("1")
    press(admin, "Save")
    confirm(admin)
    expect(admin.locator("#replicas .badge")).to_have_text(["ready"])
    expect(watching.locator("tr", has_text="org/m").locator(".chip b")).to_have_text(["ready"])
    [first] = gateway.replicas(model="org/m")
    [decision] = gateway.get("/admin/v1/decisions", model="org/m")["data"]
    expect(admin.locator("#decisions")).to_contain_text(decision["reason"].replace("`", ""))
    expect(admin.locator(".marks circle title")).to_contain_text(decision["reason"])
    assert gateway.get("/admin/v1/models/org/m")["overrides"] == {"min": 1}

    admin.get_by_role("link", name=first["id"]).click()
    expect(admin.get_by_role("region", name="Engine log")).to_contain_text("The scripted engine is loading")
    press(admin, "Restart")
    confirm(admin)
    [second] = gateway.until_replicas("ready", replaces=first["id"])
    admin.goto(f"admin/replicas/{second['id']}")
    press(admin, "Drain")
    confirm(admin)
    expect(admin.locator("h1 .badge")).to_have_text("stopped")
    admin.goto("admin/audit")
    expect(admin.locator("tbody .mono").first).to_have_text("replica.drain")


def test_draining_a_cluster_asks_first_and_works_by_keyboard(admin, gateway):
    admin.get_by_role("link", name="west up").click()
    admin.wait_for_url("**/clusters/west")
    for keys, state in ((["Escape"], "up"), (["Tab", "Enter"], "draining")):
        admin.get_by_role("button", name="Drain the cluster").press("Enter")
        expect(admin.get_by_role("dialog")).to_contain_text("Nothing more starts on west")
        expect(admin.get_by_role("dialog")).to_be_visible()
        for key in keys:
            admin.keyboard.press(key)
        expect(admin.locator("h1 .badge")).to_have_text(state)
        assert gateway.get("/admin/v1/clusters/west")["state"] == state
    press(admin, "Resume")
    confirm(admin)
    expect(admin.locator("h1 .badge")).to_have_text("up")


def test_a_declared_window_is_in_the_browsers_time_and_keeps_jobs_away(browser, admin, gateway):
    with tab(browser, gateway.url, timezone_id="Asia/Tokyo", storage_state=admin.context.storage_state()) as page:
        page.goto("admin/clusters/west")
        for label, hours in (("Start", 9 - 1), ("End", 9 + 1)):
            page.get_by_label(label).fill(f"{datetime.now(UTC) + timedelta(hours=hours):%Y-%m-%dT%H:%M}")
        press(page, "Declare a window")
        confirm(page)
        expect(page.locator("h1 .badge")).to_have_text("maintenance")
        assert gateway.chat("moving").headers["x-hotpool-cluster"] == "spare"
        press(page, "Remove")
        expect(page.locator("h1 .badge")).to_have_text("up")


@pytest.mark.parametrize(
    ("label", "value", "words"),
    [("Min", "-1", "greater than"), ("Min", "two", "integer"), ("Min", "9", "less than"), ("Idle", "soon", "duration")],
)
def test_a_wrong_value_gets_a_message_beside_its_field_and_changes_nothing(admin, gateway, label, value, words):
    admin.goto("admin/models/moving")
    admin.get_by_label("Max").fill("4")
    admin.get_by_label(label).fill(value)
    press(admin, "Save")
    expect(admin.locator("#scaling .error", has_text=words)).to_be_visible()
    assert gateway.get("/admin/v1/models/moving")["overrides"] == {}
    only_refusals(admin, 400)


def test_a_reservation_is_added_and_removed_and_typing_outlasts_a_refresh(admin, gateway):
    admin.goto("admin/models/moving")
    admin.get_by_text("Add a reservation").click()
    admin.get_by_label("Days").fill("2031-01-31, someday")
    press(admin, "Add")
    expect(admin.locator("label", has_text="Days")).to_contain_text("Must be a weekday")
    only_refusals(admin, 400)
    admin.get_by_label("Days").fill("2031-01-31")
    for _ in range(2):
        with admin.expect_response(admin.url):
            pass
    expect(admin.get_by_label("Days")).to_be_focused()
    press(admin, "Add")
    expect(admin.locator("#reservations li")).to_contain_text("1 ready, 2031-01-31")
    press(admin, "Remove")
    confirm(admin)
    eventually(lambda: gateway.get("/admin/v1/models/moving")["reservations"] == [])


def test_a_failure_comes_first_with_the_engines_words_and_markup_stays_text(admin):
    admin.get_by_role("link", name=MARKUP).click()
    press(admin, "Warm now")
    admin.get_by_role("link", name="Fleet").first.click()
    expect(admin.locator("main > section").first).to_contain_text(f"no {MARKUP} memory")
    expect(admin.locator("tbody th a").first).to_have_text(MARKUP)
    expect(admin.locator("main img")).to_have_count(0)
    admin.get_by_role("link", name="Read the log").click()
    expect(admin.get_by_role("region", name="Engine log")).to_contain_text(f"no {MARKUP} memory")
    expect(admin.locator("main img")).to_have_count(0)


def test_a_lost_connection_is_shown_and_recovers(admin, gateway):
    gateway.stop()
    expect(admin.locator("#connection")).to_contain_text("lost")
    gateway.start()
    gateway.http.post("/admin/v1/clusters/east/drain")
    expect(admin.locator("#connection")).to_be_hidden()
    expect(admin.locator("#cluster-east .badge")).to_have_text("draining")
    assert all("net::ERR_" in error for error in admin.errors)
    admin.errors.clear()


def test_a_models_history_has_its_demand_replicas_and_latency(gateway):
    gateway.http.post("/admin/v1/clusters/east/resume")
    gateway.chat("org/m", stream=True, script={"delay": 0.2}).raise_for_status()
    points = gateway.get("/admin/v1/history", model="org/m", seconds=3600)["data"]
    [busy] = (point for point in points if point["requests"])
    assert busy["duration"] > busy["time_to_first_token"] + 1
    assert max(point["peak"] for point in points) == 1
    assert (points[0]["replicas"], busy["replicas"] > 0) == (0, True)


def test_an_edit_keeps_what_another_admin_has_changed_meanwhile(admin, gateway):
    def reserve(*days):
        reservations = [{"replicas": 1, "days": [day], "start": "9:00", "end": "10:00"} for day in days]
        gateway.http.patch("/admin/v1/models/moving", json={"reservations": reservations}).raise_for_status()

    reserve("2031-01-01")
    admin.goto("admin/models/moving")
    press(admin, "Remove")
    reserve("2032-01-01", "2031-01-01")
    confirm(admin)
    expect(admin.locator("#toast")).to_contain_text("removed")
    assert [each["days"] for each in gateway.get("/admin/v1/models/moving")["reservations"]] == [["2032-01-01"]]
    for text in ("5", "3"):
        admin.get_by_label("Max").fill(text)
    gateway.http.patch("/admin/v1/models/moving", json={"max": 7})
    expect(admin.get_by_label("Max")).to_have_value("7")
    expect(admin.locator("#scaling")).to_contain_text("file: 3")


def test_a_pools_job_is_drawn_with_its_gpus_and_sleepers_and_can_be_drained(browser, lab):
    models = {
        "wide": lab.sleeper(clusters={"local": {"gpus": 2}}),
        MARKUP: lab.sleeper(replicas={"min": 0, "idle": "1s"}),
    }
    gateway = lab.serve(hot=False, clusters={"local": {"pool": {"gpus": 4}}}, models=models)
    assert [gateway.chat(model).status_code for model in models] == [200, 200]
    with tab(browser, gateway.url) as page:
        sign_in(page, gateway.key).goto("admin/clusters/local")
        picture = page.locator(f"#{gateway.jobs()[0]['id']}")
        expect(picture.locator(".sleepers .chip span")).to_have_text([MARKUP])
        expect(picture.locator("tbody:not(.sleepers) .chip")).to_have_text(["wideready", "free", "free"])
        expect(picture.locator("td", has_text="wide")).to_have_attribute("colspan", "2")
        page.goto("admin")
        press(picture, "Drain the job")
        confirm(page)
        eventually(lambda: gateway.jobs("stopped"))
        assert page.errors == []
