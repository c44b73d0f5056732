"""Real headless Chromium, in which nothing but loopback resolves."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import npm
from tests.support.programs import require

USER_PAGES = ["models", "chat", "tables", "batches", "keys", "usage", "projects", "status"]
ADMIN_PAGES = [
    "admin",
    "admin/timeline",
    "admin/plan",
    "admin/usage",
    "admin/batches",
    "admin/speculation",
    "admin/keys",
    "admin/audit",
]


@contextmanager
def chromium():
    program = require("chromium-headless-shell")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=program, args=args)


@contextmanager
def tab(browser, url, **options):
    """A page with cookies of its own. Its `errors` are those of the browser's console."""
    with browser.new_context(base_url=f"{url}/console/", **options) as context:
        page = context.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page


def sign_in(page, key):
    page.goto("/console")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()
    return page


def press(scope, name):
    getattr(scope, "page", scope).wait_for_load_state()
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page):
    page.get_by_role("dialog").get_by_role("button", name="Yes").click()


def only_refusals(page, status):
    """Chromium reports every refused request as an error, also one that the page then explains."""
    assert page.errors
    assert all(f"status of {status}" in error for error in page.errors), page.errors
    page.errors.clear()


def flaws(page):
    """What axe-core finds serious, and the controls that lie beyond the window's sides."""
    page.evaluate(f"() => {{ {(npm.package('axe-core') / 'axe.min.js').read_text()} }}")
    found = page.evaluate(
        "async () => (await axe.run(document, {resultTypes: ['violations'], preload: false})).violations"
    )
    serious = [
        (each["id"], each["nodes"][0]["html"][:200]) for each in found if each["impact"] in ("serious", "critical")
    ]
    return serious + page.evaluate(
        """() => [document.body, ...document.querySelectorAll("main :is(button, .button, input, select)")]
            .filter((each) => each.getBoundingClientRect().right > innerWidth + 1
                || (each === document.body && each.scrollWidth > innerWidth))
            .map((each) => each.outerHTML.slice(0, 100))"""
    )
