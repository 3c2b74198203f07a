"""What the screen shows, and what the keys do."""

import time

import pytest
from textual import events

from daemon.cli.top import services
from daemon.debug.v1 import debug_pb2 as pb
from daemon.fleet.model import Change, ServiceKey
from tests.daemon.cli.top.fleets import Scripted, failure
from tests.support.top import open_top, screen, section, selected, strips
from tests.support.waits import eventually

CONTEXTS = ("--context=east", "--context=west", "--context=north")
HOSTILE = "[bold red]x[/] [@click=app.quit]y \x1b]0;z\x07\x9b2J\u202e\r\n"
ESCAPED = r"[bold red]x[/] [@click=app.quit]y \x1b]0;z\x07\x9b2J\u202e\r\n"


@pytest.fixture
def fleet():
    return Scripted()


async def shows(pilot, text):
    __tracebackhide__ = True

    def probe():
        assert text in " ".join(screen(pilot).split()), screen(pilot)
        return True

    await eventually(probe, timeout=20)


async def test_a_healthy_fleet_has_every_section_on_80_by_24(fleet):
    fleet.changes.append(Change(time.time(), "east", "west became a peer"))
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await shows(pilot, "OK 3 of 3 daemons answering")
        assert section(pilot, "Problems") == ["Nothing is wrong."]
        assert "west 1.2ms - 1.2ms │ 34ms - 34ms" in section(pilot, "Links")
        assert section(pilot, "Services")[1] == "shop/cart 3 3 3"
        assert section(pilot, "Changes")[0].endswith("note east west became a peer")
        assert section(pilot, "Expires next")[0].endswith("in 100d the CA of east")


async def test_it_opens_on_the_worst_problem_and_enter_gives_its_fix_until_it_ends(fleet):
    fleet.link("east", "north").mode = "Drained"
    fleet.cut_pods("west")
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await shows(pilot, "NOT OK 1 failure, 1 warning")
        assert selected(pilot).startswith("FAIL west PodsUnreachable: east and north cannot reach")
        assert "east - 1.2ms 1.2ms │ - unreachable drained" in section(pilot, "Links")
        await pilot.press("enter")
        await shows(pilot, "Fix: Check the routes: clustermesh-sync doctor --context east")
        for reader in ("east", "north"):
            fleet.link(reader, "west").pod_network.verdict = "reachable"
        await shows(pilot, "This is no longer reported.")


async def test_enter_explains_a_service_and_keeps_that_current(fleet):
    step = failure("NoBackends", "it has no ready Pod", "west", "Look:\n  kubectl get pods")
    fleet.service("web", ["north"], ready_endpoints=0, problem=step)
    fleet.explanations["north"] = [step]
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.press("4")
        assert selected(pilot) == "shop/web 3 3 0! no endpoint in north; NoBackends (west)"
        await pilot.press("enter")
        await shows(pilot, "FAIL NoBackends: shop/web from west in north: it has no ready Pod")
        await shows(pilot, "Fix: Look: kubectl --context north get pods")
        fleet.explanations["north"] = [pb.Step(level=pb.LEVEL_OK, reason="Synced")]
        await shows(pilot, "ok Synced: shop/web")
        await pilot.press("escape")
        assert selected(pilot).startswith("shop/web")


async def test_enter_opens_a_cluster_and_a_link(fleet):
    fleet.cut_pods("west")
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.press("3", "enter")
        await shows(pilot, "Replica leader east-0")
        await pilot.press("escape", "down", "down", "down", "enter")
        await shows(pilot, "From east to west")
        await shows(pilot, "etcd 1.2ms Pods unreachable: none of its 4 probe addresses answers")


async def test_the_cursor_stays_on_its_service_while_rows_move(fleet):
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.press("4", "down")
        fleet.service("web", ready_endpoints=0, problem=failure("NoEndpoints", "none"))
        await shows(pilot, "north shop/web 0! 0! 0! no endpoint shop/cart")
        assert selected(pilot) == "shop/db 3 3 3"


async def test_the_filter_takes_any_case_and_letters_that_are_keys(fleet):
    fleet.service("queue-1")
    fleet.service("db", drained=True)
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.press(*"/ Queue-1x", "backspace", "enter")
        assert section(pilot, "Services")[1:] == ["shop/queue-1 3 3 3"]
        await pilot.press("escape", "/")
        pilot.app.post_message(events.Paste("shop\r\ndrained\r\n"))
        await shows(pilot, "/shop drained")
        assert section(pilot, "Services")[1:] == ["shop/db 3* 3* 3* drained"]
        await pilot.press("z")
        assert section(pilot, "Services") == ["Nothing matches the filter."]
        await pilot.press("escape")
        assert len(section(pilot, "Services")[1:]) == 4


async def test_a_question_mark_lists_the_keys_and_q_quits(fleet):
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.press("?")
        await shows(pilot, "q, Ctrl-C Quit")
        await pilot.press("?", "shift+tab")
        await shows(pilot, "[6 Expiries]")
        await pilot.press("q")
        assert pilot.app.return_code == 0


async def test_data_goes_stale_with_no_word_from_anyone(fleet):
    fleet.fall_silent("west", 4)
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await shows(pilot, "UNSURE 2 of 3 daemons answering")
        await shows(pilot, "STALE (~) last heard from west")
        assert section(pilot, "Services")[1] == "shop/cart 3 3~ 3"
        assert any(line.startswith("~west") for line in section(pilot, "Links"))
        fleet.fall_silent("west", 60, down=True)
        await shows(pilot, "FAIL west DaemonDown")
        assert "~west no answer" in section(pilot, "Links")


async def test_ten_clusters_fit_80_columns_and_more_can_be_scrolled_to():
    fleet = Scripted([f"production-eu-{n}" for n in range(1, 11)])
    fleet.cut_pods("production-eu-10")
    fleet.link("production-eu-1", "production-eu-2").state = "stale"
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await shows(pilot, "FAIL production-eu-10 PodsUnreachable")
        await pilot.press("3")
        assert selected(pilot).endswith("-1 - X + + + + + + + + │ - + + + + + + + + X")
        await pilot.press("4")
        assert selected(pilot) == "shop/cart" + " 10" * 10
    fleet = Scripted([f"c{n}" for n in range(1, 41)])
    fleet.service("cart", ["c40"], ready_endpoints=7)
    async with open_top(*CONTEXTS, follower=fleet, size=(152, 24)) as pilot:
        await pilot.press("4", *["right"] * 11)
        assert selected(pilot).endswith("40 40 7")


async def test_only_the_rows_that_show_are_drawn(monkeypatch):
    drawn, notes = set(), services._notes
    monkeypatch.setattr(services, "_notes", lambda row, n: drawn.add(row.key) or notes(row, n))
    fleet = Scripted(services=[f"s{n:04}" for n in range(5000)])
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.press("4", "end")
        assert selected(pilot) == "shop/s4999 3 3 3"
        await shows(pilot, "4,981-5,000 of 5,000")
    assert len(drawn) == 40


async def test_more_problems_than_fit_are_counted_and_all_on_their_page(fleet):
    for number in range(30):
        fleet.service(f"s{number}", problem=failure(f"Reason{number:02}", "words " * 30, "west"))
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await shows(pilot, "and 21 more; press 2 for all")
        assert section(pilot, "Expires next")
        await pilot.press("2", "end")
        assert selected(pilot).startswith("FAIL west Reason29")
        await shows(pilot, "(seen in east, north and west) Enter explain")


@pytest.mark.parametrize("size", [(200, 24), (30, 8), (1, 1)])
async def test_remote_text_stays_text_on_every_page_at_any_size(fleet, size):
    step = failure(HOSTILE, HOSTILE, HOSTILE, f"{HOSTILE}\n  echo \x1b[2J\n    \x1b[2J")
    fleet.service(HOSTILE, problem=step, sources=[pb.Source(cluster=HOSTILE, state=HOSTILE)])
    fleet.status("east").clusters.add(name=HOSTILE, state=HOSTILE, problem=step, endpoint=HOSTILE)
    fleet.status("east").expiries.add(what="CA", cluster=HOSTILE)
    fleet.explanations["east"] = [step]
    fleet.changes.append(Change(0, HOSTILE, HOSTILE, service=ServiceKey("a", HOSTILE, "global")))
    async with open_top(*CONTEXTS, follower=fleet, size=size) as pilot:
        for tab in "123456":
            for key in (tab, "enter"):
                await pilot.press(key)
                assert all(strip.text.isprintable() for strip in strips(pilot))
            await pilot.press("escape")
            assert size[0] < 200 or ESCAPED in screen(pilot)


@pytest.mark.parametrize("no_color", [False, True])
async def test_it_uses_only_the_terminals_own_colours_or_none(fleet, monkeypatch, no_color):
    monkeypatch.setenv("NO_COLOR", "1")
    if not no_color:
        monkeypatch.delenv("NO_COLOR")
    fleet.cut_pods("west")
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await shows(pilot, "FAIL west")
        styles = {segment.style for strip in strips(pilot) for segment in strip if segment.style}
        assert selected(pilot).startswith("FAIL west")
    colours = {style.color.name for style in styles if style.color} - {"default"}
    assert colours == (set() if no_color else {"red", "green"})
    assert {style.bgcolor.name for style in styles if style.bgcolor} <= {"default"}


async def test_it_is_laid_out_again_when_the_terminal_is_resized(fleet):
    async with open_top(*CONTEXTS, follower=fleet) as pilot:
        await pilot.resize_terminal(120, 40)
        await eventually(lambda: len(screen(pilot).splitlines()[0]), 120)
        assert screen(pilot).splitlines()[39].endswith("q quit")
