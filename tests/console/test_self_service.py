import json

import pytest
from playwright.sync_api import expect

from tests.support.batches import jsonl, request
from tests.support.browser import confirm, press, sign_in
from tests.support.lab import ANSWER, json_lines
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def gateway(module_lab):
    script = module_lab.folder / "script.json"
    script.write_text("{}")
    cold = module_lab.model("--healthy-when", module_lab.folder / "loaded", replicas={"min": 0})
    models = {"m": module_lab.model("--script", script), "cold": cold}
    routes = {"routes": ["POST /segment"], "revision": "v2", "retires": "2999-06-01", "replicas": {"min": 0}}
    models["segmenter"] = module_lab.model(**routes)
    gateway = module_lab.serve(hot=False, models=models, limits={"tokens_per_month": 1_000_000})
    gateway.until_replicas("ready")
    return gateway


@pytest.fixture
def user(page, gateway, request):
    return sign_in(page, gateway.create_key(request.node.name[:60]))


@pytest.fixture
def script(gateway):
    file = gateway.lab.folder / "script.json"
    yield lambda **fields: file.write_text(json.dumps(fields))
    file.write_text("{}")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    return page.locator(".message.assistant").last


def run_batch(page, content):
    page.goto("batches")
    page.locator("#upload").get_by_label("File").set_input_files(
        {"name": "<b>q.jsonl", "mimeType": "text/plain", "buffer": content}
    )
    press(page, "Run batch")
    return page.locator("tr[id^=batch_]")


def test_a_key_is_made_used_counted_and_revoked(user, gateway):
    user.get_by_role("link", name="My keys").click()
    user.get_by_label("Name").fill("<b>laptop</b>")
    user.get_by_label("Days until it expires").fill("2")
    press(user, "Create key")
    row = user.locator("tr", has_text="<b>laptop</b>")
    expect(row).to_contain_text("active")
    key = user.locator("#new-key code").text_content()
    tokens = gateway.chat("m", key=key).json()["usage"]["total_tokens"]
    [made] = gateway.ask(key, "GET", "/v1/keys").json()["data"]
    assert round(made["expires_at"] - made["created_at"]) == 2 * 86400
    press(row, "Revoke")
    confirm(user)
    expect(row).to_contain_text("revoked")
    assert gateway.chat("m", key=key).status_code == 401
    user.get_by_role("link", name="My usage").click()
    expect(user.locator("tr", has_text="Tokens per month").locator(".num")).to_have_text([str(tokens), "1,000,000"])


def test_a_batch_is_uploaded_followed_and_downloaded(user):
    row = run_batch(user, jsonl(*(request(name) for name in "abc")))
    expect(row).to_contain_text("completed")
    expect(row).to_contain_text("<b>q.jsonl")
    with user.expect_download() as download:
        row.get_by_role("link", name="Results").click()
    assert [line["custom_id"] for line in json_lines(download.value.path())] == ["a", "b", "c"]


def test_a_file_is_deleted_to_make_room(user):
    expect(run_batch(user, b"not JSON")).to_contain_text("failed")
    press(row := user.locator("tr[id^=file-]", has_text="<b>q.jsonl"), "Delete")
    confirm(user)
    expect(row).to_have_count(0)


def test_a_bad_batch_says_which_line(user):
    expect(run_batch(user, jsonl(request("a"), request("a")))).to_contain_text("Line 2")


def test_an_admin_sees_a_batchs_progress_and_cancels_it(user, gateway):
    expect(run_batch(user, jsonl(request("a"), request("b", script={"gate": "never"})))).to_contain_text("1 of 2")
    press(user, "Sign out")
    expect(user.get_by_label("API key")).to_be_visible()
    sign_in(user, gateway.key).get_by_role("link", name="All batches").click()
    press(user, "Cancel")
    confirm(user)
    expect(user.locator("tbody tr").first).to_contain_text("cancelled")


def test_chat_shows_a_cold_start_and_keeps_the_conversation(user, gateway):
    user.goto("chat?model=cold")
    answer = say(user, "First")
    expect(answer).to_contain_text("loading on local")
    expect(answer.get_by_role("progressbar")).to_be_visible()
    (gateway.lab.folder / "loaded").touch()
    expect(answer).to_contain_text("7 tokens")
    expect(user.get_by_role("button", name="Send")).to_be_visible()
    expect(say(user, "Second")).to_contain_text(ANSWER)
    said = [message["content"] for message in gateway.lab.journal("request")[-1]["body"]["messages"]]
    assert said == ["First", ANSWER, "Second"]


def test_chat_streams_markup_as_text_and_stop_ends_the_generation(user, gateway, script):
    script(tokens=["<img src=x>", " more"], gate="never", gate_after=2)
    user.goto("chat?model=m")
    expect(say(user, "Hi").locator(".text")).to_have_text("<img src=x>")
    sent = gateway.lab.journal("request")[-1]["id"]
    press(user, "Stop")
    eventually(lambda: gateway.lab.journal("abandoned", id=sent))


def test_chat_shows_that_an_answer_was_cut(user, script):
    script(fault="abort", fault_after=3)
    user.goto("chat?model=m")
    expect(say(user, "Hi").locator(".error")).to_contain_text("replica failed")


def test_usage_is_summed_in_each_way_and_downloads_as_csv(admin, gateway):
    gateway.chat("m", key=gateway.create_key("=sum", groups=["chem"]))
    admin.get_by_role("link", name="All usage").click()
    for way, name in (("Clusters", "local"), ("Models", "m"), ("Groups", "chem"), ("People", "=sum")):
        admin.get_by_label("Sum by").get_by_role("link", name=way).click()
        expect(admin.get_by_role("rowheader", name=name, exact=True)).to_be_visible()
    with admin.expect_download() as download:
        admin.get_by_role("link", name="Download CSV").click()
    assert ",'=sum,1," in download.value.path().read_text()


def test_speculations_counts_outlast_a_restart(page, gateway):
    gateway.http.post("/cache-tool-output/mine", json=[{"name": "f", "output": "x"}])
    turns = {"turns": [{"calls": [["f", {}]]}, {}]}
    gateway.chat("m", {"x-response-id": "mine"}, tools=[], script=turns).raise_for_status()
    gateway.stop()
    sign_in(page, gateway.start().key).get_by_role("link", name="Speculation").click()
    expect(page.locator("tbody tr").locator("th, td").nth(3)).to_have_text("100%")


def test_the_theme_follows_the_system_until_it_is_switched(admin):
    def background():
        return admin.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    admin.emulate_media(color_scheme="dark")
    assert background() != light
    admin.get_by_role("button", name="Switch between").click()
    admin.reload()
    assert background() == light


def test_a_models_page_says_what_it_is_and_only_language_models_are_offered_for_a_chat(user):
    user.goto("models?model=segmenter")
    expect(user.locator("#model-segmenter")).to_contain_text("Retires on 2999-06-01")
    for text in ("/models/segmenter/segment", "POST /segment", "v2"):
        expect(user.locator("#snippets")).to_contain_text(text)
    user.goto("chat")
    expect(user.locator("option", has_text="cold").first).to_be_attached()
    expect(user.locator("option", has_text="segmenter")).to_have_count(0)
