import pytest

from tests.support.browser import chromium, sign_in, tab


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, gateway):
    with tab(browser, gateway.url) as page:
        yield page
    assert page.errors == []


@pytest.fixture
def admin(page, gateway):
    return sign_in(page, gateway.key)
