import csv
import json
import re
import subprocess
import sys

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


def test_a_bad_batch_names_every_line(user):
    expect(run_batch(user, jsonl(*[request("a")] * 9)).locator(".error")).to_have_text(
        [re.compile(f"Line {n}") for n in range(2, 10)]
    )


def test_a_batch_in_which_every_line_failed_is_red(user):
    expect(
        run_batch(user, jsonl(request("a", messages="wrong", script={"status": 400}))).locator(".badge.failed")
    ).to_be_visible()


def test_an_upload_is_unharmed_by_the_next_file_and_a_file_that_changed_says_so(user, gateway, tmp_path):
    (first := tmp_path / "first.jsonl").write_bytes(jsonl(request("a")))
    user.goto("batches")
    held, chooser = [], user.locator("#upload").get_by_label("File")
    user.route("**/v1/files", lambda route: held.append(route), times=1)
    chooser.set_input_files(first)
    press(user, "Run batch")
    (second := tmp_path / "second.jsonl").write_bytes(jsonl(request("a", url="/v1/embeddings")))
    chooser.set_input_files(second)
    expect(user.get_by_label("Route")).to_have_value("/v1/embeddings")
    assert not user.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    held[0].continue_()
    expect(user.locator("tr[id^=batch_]")).to_contain_text("completed")
    second.write_bytes(b"changed")
    press(user, "Run batch")
    expect(user.locator("#upload")).to_contain_text("changed or moved")
    user.errors[:] = [error for error in user.errors if "ERR_UPLOAD_FILE_CHANGED" not in error]


def test_an_admin_sees_a_batchs_progress_and_cancels_it(user, gateway):
    expect(run_batch(user, jsonl(request("a"), request("b", script={"gate": "never"})))).to_contain_text("1 of 2")
    press(user, "Sign out")
    expect(user.get_by_label("API key")).to_be_visible()
    sign_in(user, gateway.key).get_by_role("link", name="All batches").click()
    press(user, "Cancel")
    confirm(user)
    expect(user.locator("tbody tr").first).to_contain_text(re.compile(r"cancelled\s+by an admin\s+1 of 2, 1 not run"))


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


def test_chat_renders_markdown_safely_and_keeps_it_in_the_tab(user, gateway, script):
    unsafe = "[a](javascript:alert(1)) ![b](http://127.0.0.1:9/x.png) <script>alert(1)</script>"
    script(tokens=["**Bold** and `code`\n\n", "| a |\n|--:|\n| 1 |\n\n", unsafe], delay=0.2)
    user.goto("chat?model=m")
    user.get_by_label("System prompt").fill("Be brief, it's late.")
    user.get_by_label("Most tokens").fill("3")
    user.get_by_label("Message").fill("Hi")
    user.get_by_role("button", name="Send").dblclick()
    for _ in range(2):
        answer = user.locator(".message.assistant")
        expect(answer.locator("strong, code, td")).to_have_text(["Bold", "code", "1"])
        expect(answer.locator(".text")).to_contain_text("<script>alert(1)</script>")
        expect(answer).to_contain_text("3 tokens")
        expect(answer.locator("img, script, a[href^=javascript]")).to_have_count(0)
        user.goto("keys")
        user.goto("chat")
    expect(user.get_by_label("System prompt")).to_have_value("Be brief, it's late.")
    sent, env = gateway.lab.journal("request")[-1]["body"], {"HOTPOOL_API_KEY": gateway.key}
    for language, program in (("python", sys.executable), ("curl", "sh")):
        subprocess.run(
            [program, "-c", user.locator(f"#code-{language}").text_content()], env=gateway.lab.env | env, check=True
        )
        again = gateway.lab.journal("request")[-1]["body"]
        assert (again["messages"], again["max_tokens"], again.get("stream")) == (sent["messages"], 3, None)
    press(user, "Sign out")
    expect(user.get_by_label("API key")).to_be_visible()
    assert user.evaluate("sessionStorage.length") == 0


def test_chat_shows_reasoning_a_tool_call_and_an_answer_that_reached_its_limit(user):
    def replying(*deltas, ending):
        choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": ending}]
        body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"
        user.route("**/chat/completions", lambda route: route.fulfill(body=body), times=1)

    user.goto("chat?model=m")
    called = {"index": 0, "id": "c", "function": {"name": "get_time", "arguments": "{"}}
    rest = {"index": 0, "function": {"arguments": "}"}}
    replying({"reasoning": "I need the time."}, {"tool_calls": [called]}, {"tool_calls": [rest]}, ending="tool_calls")
    expect((answer := say(user, "When?")).locator(".calls")).to_have_text("get_time({})")
    expect(answer.locator(".thought")).to_contain_text("I need the time.")
    expect(user.get_by_placeholder("The result of get_time")).to_be_visible()
    replying({"content": "It is"}, ending="length")
    with user.expect_request("**/chat/completions") as sent:
        expect(say(user, "noon")).to_contain_text("cut at its limit")
    assert sent.value.post_data_json["messages"][-1] == {"role": "tool", "content": "noon", "tool_call_id": "c"}


def test_usage_is_summed_in_each_way_and_downloads_as_csv(admin, gateway):
    gateway.chat("m", key=gateway.create_key("=sum", groups=["chem"]))
    admin.get_by_role("link", name="All usage").click()
    for way, name in (("Clusters", "local"), ("Models", "m"), ("Groups", "chem"), ("People", "=sum")):
        admin.get_by_label("Sum by").get_by_role("link", name=way).click()
        expect(admin.get_by_role("rowheader", name=name, exact=True)).to_be_visible()
    admin.get_by_label("Find").fill("=su")
    admin.keyboard.press("Enter")
    expect(admin.locator("#sums tbody tr")).to_have_count(1)
    with admin.expect_download() as download:
        admin.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [(row["person"], row["requests"]) for row in rows] == [("'=sum", "1")]
    assert download.value.suggested_filename.startswith("usage-by-person-2")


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
    admin.get_by_role("button", name="Theme").click()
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
