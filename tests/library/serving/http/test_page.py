import pandas as pd
from playwright.sync_api import expect, sync_playwright

import backlist
from backlist_cli.processes import running
from support import CHROMIUM_FLAGS, ids, program

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_page_builds_a_session_moves_the_dial_and_keeps_names_as_text(own_store):
    chromium = program("chromium", "your system's packages")
    changed = pd.DataFrame({"item_id": ["B0000"], "name": [f"{MARKUP} Bread"]})
    catalogue = backlist.update(store=own_store.location, model="srgnn", changed_items=changed).bundle.catalogue
    local, requested, problems = backlist.LocalClient(own_store.location), [], []

    def names(**dial):
        listed = ids(local.recommend("srgnn", session=["B0000"], **dial))
        return [catalogue.name_of(item_id) for item_id in listed]

    with (
        running("serve", "--store", own_store.location, "--models=srgnn", "--http-port=0", "--token=secret") as server,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS) as browser,
    ):
        page, origin = browser.new_page(), f"http://{server.address_of('HTTP')}/"
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", problems.append)
        expect.set_options(timeout=30_000)
        page.goto(origin)
        expect(page.get_by_role("alert")).to_contain_text("bearer token")
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Tab")
        expect(page.locator("#modes button")).to_contain_text(["finds", "gives up", "gives up", "gives up"])
        expect(page.locator("#plain li")).to_contain_text(["popular"] * 20)
        page.get_by_label("Find items").fill("onerror")
        expect(page.locator("#found li")).to_have_text([f"{MARKUP} Bread"])
        page.locator("#found button").click()
        expect(page.locator("#dialled li")).to_contain_text(names(mode="balanced"))
        expect(page.locator("#dialled li").first).to_contain_text(f"because of {MARKUP} Bread")
        page.get_by_label("The dial").fill("0.8")
        expect(page.locator("#dialled-title")).to_have_text("At x = -0.80")
        expect(page.locator("#dialled li")).to_contain_text(names(x=-0.8))
        expect(page.locator("#dialled .gained")).to_have_count(len(set(names(x=-0.8)) - set(names(x=1))))
        page.get_by_role("button", name="NOVEL").click()
        expect(page.locator("#dialled li")).to_contain_text(names(mode="novel"))
        assert page.locator("img").count() == 0
    assert not problems
    assert all(url.startswith(origin) for url in requested)
