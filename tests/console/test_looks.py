"""Every page, on a desktop and on a phone, with thirty models in pools and with none."""

import pytest

from tests.support.batches import ended, request, submit
from tests.support.browser import ADMIN_PAGES, USER_PAGES, flaws, sign_in, tab

pytestmark = pytest.mark.slow

LOOKS = {
    "desktop": {"viewport": {"width": 1440, "height": 900}},
    "phone": {"viewport": {"width": 390, "height": 844}, "color_scheme": "dark"},
}


@pytest.mark.parametrize("count", [30, 0])
def test_no_page_has_a_serious_flaw(browser, lab, count):
    models = {f"lab/model-{n}-instruct": lab.sleeper(replicas={"min": int(n < 3)}) for n in range(count)}
    projects = {"ice": {"members": ["*"], "tokens_per_month": 10**6}} if count else {}
    gateway = lab.serve(hot=False, clusters={"local": {"pool": {"gpus": 8}}}, models=models, projects=projects)
    paths = [*USER_PAGES, *ADMIN_PAGES, "admin/clusters/local", "sign-in"]
    if count:
        replica = gateway.until_replicas("ready", 3)[0]
        ended(gateway.openai, submit(gateway.openai, [request("a", replica["model"])]))
        paths += [f"admin/replicas/{replica['id']}", f"admin/models/{replica['model']}", "projects/ice"]
    found = {}
    for look, options in LOOKS.items():
        with tab(browser, gateway.url, **options) as page:
            sign_in(page, gateway.key)
            for path in paths:
                assert page.goto(path).ok, path
                found[look, path] = flaws(page)
            assert page.errors == []
    assert not any(found.values()), "\n".join(f"{place}: {each}" for place, each in found.items() if each)
