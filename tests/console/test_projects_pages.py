"""Projects in the console, as a member and as a manager."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.browser import press, sign_in

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(module_lab):
    projects = {
        name: {"members": [name], "managers": ["leads"], "tokens_per_month": 100_000} for name in ("ice", "sea")
    }
    return module_lab.serve(projects=projects, models={"m": {"urls": [module_lab.engine().url]}})


def test_a_member_of_two_chooses_who_pays_for_the_playground(page, gateway):
    sign_in(page, gateway.create_key("both", groups=["ice", "sea"])).goto("chat")
    page.get_by_label("Charge to").select_option("sea")
    page.get_by_label("Message").fill("Hello")
    press(page, "Send")
    expect(page.get_by_role("main")).to_contain_text("Paris")
    page.get_by_role("link", name="Projects").click()
    expect(page.get_by_label("Charge to")).to_have_value("sea")
    expect(page.locator("#project-sea")).to_contain_text("44 of 100k")
    page.get_by_role("link", name="sea").click()
    expect(page.get_by_role("heading", name="Statement")).to_have_count(0)


def test_a_manager_caps_a_member_downloads_the_statement_and_makes_a_key(page, gateway):
    gateway.chat("m", key=(member := gateway.create_key("<b>ada", groups=["ice"]))).raise_for_status()
    sign_in(page, gateway.create_key("lead", groups=["leads"])).goto("projects/ice")
    row = page.locator("#members").get_by_role("row", name="<b>ada")
    row.get_by_role("textbox", name="Tokens").fill("50")
    press(row, "Save")
    expect(row).to_contain_text("44 of 50")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert [line["name"] for line in csv.DictReader(download.value.path().read_text().splitlines())] == ["<b>ada"]
    page.get_by_label("Name").fill("pipeline")
    press(page, "Create key")
    expect(key := page.locator("#new-key-text")).to_contain_text("hp_")
    assert gateway.ask(key.text_content(), "GET", "/v1/whoami").json()["project"] == "ice"
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    expect(sign_in(page, member).get_by_role("main")).to_contain_text("88% of the 50 tokens a month of your cap")
