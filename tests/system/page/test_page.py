"""The status page in headless Chromium. Screenshots are left in target/screenshots."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import EXPORTER, REPO, Exporter, eventually, free_port, get, run, write_host

GPU = "sys/bus/pci/devices/0000:41:00.0"
DAEMON = "proc/900/comm"
REMOTE = "gpu-07.test"
# What a busy machine adds to the history.
LATE = re.compile("probe_pending|scan_stale")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    # Loopback under this name is no secure context, as a node's address is not.
    remote = f"--host-resolver-rules=MAP {REMOTE} 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*quiet, remote])


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read"], viewport={"width": 1040, "height": 700}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
        assert errors == []


@pytest.fixture
def root(tmp_path):
    return write_host("a100", tmp_path / "host")


def serve(root, *more, workload="vm-vgpu", **options):
    flags = [f"--workload={workload}", "--nvml=off", "--node-name=gpu-07", "--scan.interval=1s", *more]
    return Exporter(root.parent / "log", "--path.rootfs", root, *flags, **options)


def details(page, name):
    """One detail of each GPU that has it."""
    return page.locator(f'#gpus dt:text-is("{name}") + dd').all_inner_texts()


def history(page):
    return page.locator("#history li", has_not_text=LATE)


def screenshot(page, name):
    page.screenshot(path=REPO / f"target/screenshots/{name}.png", full_page=True)


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def broken_looking(page):
    """The text of all that is drawn in the colour of a failure or a warning."""
    return page.evaluate("""() => {
      const states = ["--fail", "--unknown"].map((name) => getComputedStyle(document.body).getPropertyValue(name));
      const isBroken = (element) => states.includes(getComputedStyle(element).getPropertyValue("--state"));
      return [...document.querySelectorAll("main *")].filter(isBroken).map((element) => element.textContent);
    }""")


def spoil_vfs(root):
    """Leaves twelve VFs, of which one is unbound, one unregistered and one unreadable."""
    for index in range(12, 16):
        (root / GPU / f"virtfn{index}").unlink()
    for index in (9, 11):
        (root / GPU / f"virtfn{index}/driver").unlink()
    (root / GPU / "virtfn11/driver").write_text("")
    (root / "sys/class/mdev_bus/0000:41:01.6").unlink()


def test_the_demo_says_that_it_is_simulated_and_becomes_ready(page, tmp_path):
    with Exporter(tmp_path / "log", "demo", "--node-name=gpu-07") as exporter:
        page.goto(exporter.url)
        expect(page.locator("#simulated")).to_contain_text("nothing on this page is a real GPU")
        expect(page.locator("#findings")).to_contain_text(re.compile(r"(?<!\d)([89]|1\d) of 16 VFs enabled"))
        # The picture in the README.
        height = page.locator("#gpus").evaluate("gpus => gpus.getBoundingClientRect().bottom") + 12
        clip = {"x": 0, "y": 0, "width": 1040, "height": height}
        page.screenshot(path=REPO / "target/screenshots/status-page.png", full_page=True, clip=clip)
        expect(page.locator("h1")).to_have_text("gpu-07 ✓ ready")


def test_it_follows_the_host_without_a_reload_and_loads_nothing_from_elsewhere(page, root):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with serve(root) as exporter:
        page.goto(exporter.url)
        expect(page.locator("h1")).to_have_text("gpu-07 ✓ ready")
        page.evaluate("window.stillHere = true")
        (root / "sys/class/mdev_bus/0000:41:01.6").unlink()
        expect(page).to_have_title("gpu-07: not ready")
        expect(page.locator("#findings")).to_contain_text("15 of 16 VFs can hold a vGPU")
        expect(page.locator("#history li").first).to_contain_text("(node not ready)")
        assert page.evaluate("window.stillHere")
        assert all(url.startswith(exporter.url) for url in requested)


def test_without_contact_it_claims_no_verdict_until_it_has_the_exporter_again(page, root):
    port = free_port()
    with serve(root, port=port) as exporter:
        page.goto(exporter.url)
        expect(page.locator("#lost")).to_be_hidden()
        green = page.locator("h1 .badge").evaluate("badge => getComputedStyle(badge).color")
        place = page.locator("#gates").bounding_box()
    expect(page.get_by_role("alert")).to_contain_text("Lost contact")
    screenshot(page, "contact-lost")
    expect(page.locator("h1")).to_have_text("gpu-07 ? no contact")
    expect(page.locator("#count")).to_have_text("Last known: ready, 1 of 1 GPUs ready, 1 not verified by NVML")
    expect(page).to_have_title("gpu-07: no contact")
    assert green not in page.locator("main *").evaluate_all("all => all.map(it => getComputedStyle(it).color)")
    assert page.locator("#gates").bounding_box() == place
    assert page.evaluate(CONTRAST) >= 4.5
    with serve(root, port=port):
        expect(page.locator("#lost")).to_be_hidden()
        expect(page.locator("h1")).to_have_text("gpu-07 ✓ ready")
        expect(page.locator("#count")).to_contain_text("1 of 1 GPUs ready")
        expect(page).to_have_title("gpu-07: ready")


def test_a_command_is_copied_even_after_the_selected_text_has_changed(page, root):
    (root / DAEMON).unlink()
    (root / GPU / "virtfn15").unlink()
    with serve(root) as exporter:
        page.goto(exporter.url)
        button = page.locator("article", has_text="systemctl start").get_by_role("button")
        page.locator("#findings li", has_text="15 of 16").select_text()
        button.focus()
        (root / GPU / "virtfn14").unlink()
        expect(page.locator("#findings")).to_contain_text("14 of 16")
        # The button says so for a moment only.
        button.evaluate(
            "(it) => new MutationObserver(() => (window.said ??= it.textContent)).observe(it, {childList: true})"
        )
        page.keyboard.press("Enter")
        assert page.evaluate("window.said") == "Copied"
        expect(button).to_be_focused()
        assert clipboard(page) == "systemctl start nvidia-vgpu-mgr"


def test_a_finding_without_a_command_has_nothing_to_copy(page, root):
    config = root.parent / "config.yaml"
    config.write_text("gpus:\n- {pci_address: '0000:41:00.0', role: ignore}\n")
    with serve(root, f"--config.file={config}") as exporter:
        page.goto(exporter.url)
        expect(page.locator("#findings")).to_contain_text("Give at least one GPU a role")
        expect(page.get_by_role("button")).to_have_count(0)


def test_a_refresh_keeps_the_focus_the_open_addresses_and_the_readers_place(page, root):
    page.set_viewport_size({"width": 1040, "height": 250})
    with serve(root) as exporter:
        page.goto(exporter.url)
        page.locator("summary").press("Enter")
        last_link = page.locator("a").last
        last_link.focus()
        page.locator(".cells").evaluate("cells => cells.scrollIntoView()")
        place = page.locator(".cells").bounding_box()["y"]
        (root / DAEMON).unlink()
        expect(page.locator("#findings")).to_contain_text("systemctl start")
        expect(last_link).to_be_focused()
        expect(page.locator("details p").first).to_be_visible()
        assert page.locator(".cells").bounding_box()["y"] == pytest.approx(place, abs=1)


def test_a_screen_reader_hears_of_a_new_verdict_and_not_of_each_scan(page, root):
    with serve(root) as exporter:
        page.goto(exporter.url)
        page.get_by_role("status").evaluate("""region => {
          window.heard = [];
          new MutationObserver(() => heard.push(region.querySelector("h1").textContent))
            .observe(region, { subtree: true, childList: true, characterData: true });
        }""")
        expect(page.locator("footer time")).not_to_have_text(page.locator("footer time").inner_text())
        (root / DAEMON).unlink()
        expect(page).to_have_title("gpu-07: not ready")
        expect(page.locator("#setup time")).to_have_text(page.locator("#history time").first.inner_text())
        assert page.evaluate("heard") == ["gpu-07 ✕ not ready"]
        expect(page.locator(".gpu .why")).to_have_text("Held back by the node: vgpu_daemon_not_running")


def test_each_vf_state_reads_without_colour_and_its_address_without_a_mouse(page, root):
    spoil_vfs(root)
    with serve(root) as exporter:
        page.goto(exporter.url)
        assert page.locator(".cells .cell").all_inner_texts() == [*"●" * 4, *"○" * 5, "✕", "!", "?", *[""] * 4]
        unregistered = page.locator("details p", has_text="not registered")
        expect(unregistered).to_be_hidden()
        page.locator("summary").press("Enter")
        expect(unregistered).to_be_visible()
        expect(unregistered).to_have_text("not registered: 0000:41:01.6")


def test_one_cause_on_many_gpus_has_one_finding_one_command_and_one_row_of_history(page, tmp_path):
    root = write_host("hgx", tmp_path / "host")
    gpus = sorted(
        link.parent for link in root.glob("sys/bus/pci/devices/*/driver") if link.resolve().name == "vfio-pci"
    )
    for gpu in gpus[:3]:
        (gpu / "driver").unlink()
    with serve(root, "--fabric-mode=shared-nvswitch", workload="vm-passthrough") as exporter:
        page.goto(exporter.url)
        screenshot(page, "one-cause")
        expect(page.locator("#count")).to_contain_text("5 of 8 GPUs ready")
        expect(page.locator("#setup")).to_contain_text("Fabric model shared-nvswitch (declared)")
        expect(page.locator(".finding")).to_have_count(1)
        expect(page.locator(".gpu .cause")).to_have_count(3)
        page.get_by_role("button", name="Copy").click()
        assert [gpu for gpu in gpus if gpu.name in clipboard(page)] == gpus[:3]
        event, start = history(page).all_inner_texts()
        assert [gpu for gpu in gpus if gpu.name in event] == gpus[:3]
        assert "The exporter started" in start


def test_a_gpu_and_a_switch_that_are_gone_keep_their_cards(page, tmp_path):
    root = write_host("hgx", tmp_path / "host")
    with serve(root, workload="vm-passthrough") as exporter:
        page.goto(exporter.url)
        # A device is remembered once it has been there for a second.
        first_scan = page.locator("footer time").inner_text()
        expect(page.locator("footer time")).not_to_have_text(first_scan)
        gpu, switch = (page.locator(f"{part} h3 code").first.inner_text() for part in ("#gpus", "#switches"))
        for address in (gpu, switch):
            (root / "sys/bus/pci/devices" / address).rename(tmp_path / address)
        expect(page.locator("#gpus h3").first).to_have_text(f"✕ missing {gpu}")
        expect(page.locator("#switches h3").first).to_have_text(f"✕ missing {switch}")
        expect(page.locator("#count")).to_contain_text("of 8 GPUs ready")
        screenshot(page, "gone")


def test_history_shows_a_cause_clearing_and_names_no_vm(page, tmp_path):
    root = write_host("t4", tmp_path / "host")
    (root / DAEMON).rename(tmp_path / "comm")
    with serve(root, "--show-vm-names") as exporter:
        (tmp_path / "comm").rename(root / DAEMON)
        eventually(lambda: get(f"{exporter.url}/readyz")[0] == 200, "the daemon's return")
        page.goto(exporter.url)
        expect(page.locator("#gpus")).to_contain_text("desk-7")
        expect(history(page).locator(".badge")).to_have_text(["✓ cleared", "✕ appeared"])
        assert broken_looking(page) == []
        status = json.loads(get(f"{exporter.url}/api/v1/status")[1])
        events = [event for event in status["events"] if not LATE.search(event["reason"])]
        assert [(it["change"], it["node_status"]) for it in events] == [("appeared", "fail"), ("cleared", "pass")]
        assert status["started"] <= events[0]["time"]
        assert "desk-7" not in f"{events} {status['history']} {exporter.output()}"


@pytest.mark.parametrize("host", ["t4", "hgx", "hgx-vgpu"])
def test_a_healthy_host_shows_nothing_that_looks_broken(page, tmp_path, host):
    with Exporter(tmp_path / "log", "demo", host) as exporter:
        page.goto(exporter.url)
        screenshot(page, host)
        assert broken_looking(page) == []
        assert details(page, "VFs") == (["32 of 32"] * 8 if host == "hgx-vgpu" else [])
        assert bool(details(page, "vGPU mode")) == (host != "hgx")
        is_hgx = host.startswith("hgx")
        expect(page.locator("#count")).to_contain_text("8 of 8 GPUs ready" if is_hgx else "1 of 1 GPUs ready")
        expect(page.locator("#switches article")).to_have_count(4 if is_hgx else 0)
        assert ("(guessed)" in page.locator("#setup").inner_text()) == is_hgx


def test_a_host_without_vgpus_yet_shows_no_failed_gate_and_says_what_was_skipped(page, root):
    for link in root.glob("sys/bus/mdev/devices/*"):
        shutil.rmtree(link.resolve())
        link.unlink()
    with serve(root, "--skip-check=acs") as exporter:
        page.goto(exporter.url)
        expect(page.locator("#gates li", has_text="vgpu-devices")).to_contain_text("not required")
        assert broken_looking(page) == []
        expect(page.locator("#not-evaluated")).to_contain_text("Not evaluated: acs (skipped)")
        version = json.loads(get(f"{exporter.url}/api/v1/status")[1])["driver_version"]
        expect(page.locator("#setup")).to_contain_text(f"Driver {version}")


def test_markup_from_the_host_is_shown_as_text(page, root):
    nasty = "\"><img src=x onerror='document.title=1'>"
    (root / GPU / "driver").unlink()
    (root / GPU / "driver").symlink_to(nasty)
    with serve(root) as exporter:
        page.goto(exporter.url)
        expect(page.locator("#gpus")).to_contain_text(nasty)
        expect(page.locator("img")).to_have_count(0)


def test_every_link_leads_to_a_route(page, root):
    with serve(root) as exporter:
        page.goto(exporter.url)
        links = page.locator("a").evaluate_all("links => links.map(link => link.href)")
        assert len(links) == 11
        assert {page.request.get(link).status for link in links} == {200}


CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => (part / 255) ** 2.2)
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? ground(element.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("main *")].map((element) => {
    const ratio = light(getComputedStyle(element).color) / light(ground(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [320, 1040])
def test_it_fits_and_is_legible(page, root, scheme, width):
    spoil_vfs(root)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 700})
    with serve(root) as exporter:
        page.goto(exporter.url)
        screenshot(page, f"{scheme}-{width}")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CONTRAST) >= 4.5


def test_a_gpu_that_dies_is_named_with_its_last_response(page, tmp_path):
    with Exporter(tmp_path / "log", "demo", "dead-gpu", "--probe.interval=1s") as exporter:
        page.goto(exporter.url)
        expect(page.locator("#findings")).to_contain_text("gpu_not_responding")
        screenshot(page, "dead-gpu")
        expect(page.locator("h1")).to_contain_text("not ready")
        expect(page.locator("#findings")).to_contain_text("0000:81:00.0")
        assert details(page, "PCI") == ["responding", "not responding"]
        expect(page.locator("#count")).to_contain_text("1 of 2 GPUs ready")
        assert "✕ not ready" in broken_looking(page)
        expect(page.locator(".gpu", has_text="0000:81:00.0").locator(".cause.fail")).to_have_count(1)
        assert len(details(page, "Last response")) == 1
        assert page.evaluate(CONTRAST) >= 4.5


def test_a_ready_host_shows_its_warnings_and_its_sleeping_gpu(page, tmp_path):
    with Exporter(tmp_path / "log", "demo", "warnings") as exporter:
        page.goto(exporter.url)
        for text in ("link_degraded", "gpu_fault_logged", "not ready 65535ms after FLR"):
            expect(page.locator("#findings")).to_contain_text(text)
        expect(page.locator("#gpus")).to_contain_text("1312 correctable")
        screenshot(page, "warnings")
        expect(page.locator("h1")).to_contain_text("✓ ready")
        expect(page.locator("#count")).to_contain_text(re.compile(r"not verified by the probe.*; 2 warnings"))
        expect(page.locator(".gpu .badge").last).to_have_text("○ ready, not verified")
        assert details(page, "PCI") == ["responding", "responding", "powered off, not verified"]
        assert details(page, "Link") == ["x2, 16 GT/s", "x16, 16 GT/s"]
        assert details(page, "PCIe errors") == ["1312 correctable (gpu)"]
        assert page.evaluate(CONTRAST) >= 4.5


def test_a_command_is_copied_over_plain_http_from_another_address(page, root):
    (root / DAEMON).unlink()
    with serve(root) as exporter:
        page.goto(exporter.url.replace("127.0.0.1", REMOTE))
        assert page.evaluate("[isSecureContext, navigator.clipboard === undefined]") == [False, True]
        page.get_by_role("button", name="Copy").click()
        page.goto(exporter.url)
        assert clipboard(page) == "systemctl start nvidia-vgpu-mgr"


def test_only_a_ready_gpu_with_room_shows_free_vfs(page, root):
    room, ticks = page.locator(".gpu .room"), page.locator(".cells .free")
    with serve(root) as exporter:
        page.goto(exporter.url)
        expect(room).to_contain_text("room for")
        expect(ticks).to_have_count(12)
        (root / DAEMON).unlink()
        expect(room).to_have_text("Capacity: no room until it is ready")
        expect(ticks).to_have_count(0)


def test_a_full_gpu_says_so_and_the_node_sums_the_others(page, tmp_path):
    root = write_host("hgx-vgpu", tmp_path / "host")
    with serve(root) as exporter:
        status = json.loads(get(f"{exporter.url}/api/v1/status")[1])
    full = next(gpu["pci_address"] for gpu in status["gpus"] if gpu["vgpus"])
    for count in root.glob(f"sys/bus/pci/devices/{full}/virtfn*/mdev_supported_types/*/available_instances"):
        count.write_text("0\n")
    with serve(root) as exporter:
        page.goto(exporter.url)
        card = page.locator(".gpu", has_text=full)
        expect(card.locator(".room")).to_have_text("Capacity: full")
        expect(card.locator(".free")).to_have_count(0)
        offers = [gpu["creatable"][0] for gpu in status["gpus"] if gpu["pci_address"] != full]
        total = sum(offer["fits"] for offer in offers)
        expect(page.locator("#room")).to_contain_text(re.compile(f"1 GPU full; room for.* {total} "))
        assert "; full\n" in run(EXPORTER, "check", "--url", exporter.url)


def test_history_does_not_clear_a_fault_that_a_dead_gpu_hides(page, tmp_path):
    root = write_host("warnings", tmp_path / "host")
    with serve(root, "--probe.interval=200ms", workload="vm-passthrough") as exporter:
        page.goto(exporter.url)
        expect(page.locator("#findings")).to_contain_text("link_degraded")
        address = page.locator("#cause-link_degraded-0 .address").inner_text()
        (root / "sys/bus/pci/devices" / address / "config").write_bytes(b"\xff" * 64)
        expect(page.locator("#findings")).not_to_contain_text("link_degraded")
        expect(page.locator("#history")).to_contain_text("gpu_not_responding")
        expect(page.locator("#history li", has_text="link_degraded").locator(".badge")).to_have_text(["! warning"])


def test_the_focus_stays_when_two_findings_change_places(page, root):
    (root / DAEMON).unlink()
    (root / GPU / "virtfn15").unlink()
    with serve(root) as exporter:
        page.goto(exporter.url)
        for index in (0, 1):
            button = page.locator(f"#{page.locator('.finding').nth(index).get_attribute('id')} button")
            button.focus()
            order = page.evaluate("""() => {
              const fresh = byId("findings").cloneNode(true);
              fresh.append(fresh.querySelector("article"));
              const ids = (section) => [...section.children].map((child) => child.id);
              const wanted = ids(fresh);
              patch(byId("findings"), fresh);
              return [ids(byId("findings")), wanted];
            }""")
            assert order[0] == order[1]
            expect(button).to_be_focused(timeout=100)


def test_on_a_phone_switches_fit_links_can_be_hit_and_the_banner_leaves_the_focus_in_sight(page, tmp_path):
    page.set_viewport_size({"width": 320, "height": 500})
    with Exporter(tmp_path / "log", "demo", "hgx-vgpu") as exporter:
        page.goto(exporter.url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        targets = page.locator("a, summary")
        assert min(targets.evaluate_all("all => all.map((it) => it.getBoundingClientRect().height)")) >= 24
        page.locator("summary").nth(2).evaluate("it => (it.focus(), it.scrollIntoView(false))")
    expect(page.get_by_role("alert")).to_be_visible()
    for _ in range(targets.count() - 9):
        focus = page.locator(":focus").bounding_box()
        assert focus["y"] + focus["height"] <= page.locator("#lost").bounding_box()["y"]
        page.keyboard.press("Tab")
