import re

import gymnasium as gym
import psutil
import pytest
from selenium.webdriver.common.selenium_manager import SeleniumManager

import envhub
from envhub.gui import Action

pytestmark = pytest.mark.browser

ID = "envhub/MiniWoB-v0"


@pytest.fixture(scope="module")
def env():
    with pytest.MonkeyPatch.context() as patch, gym.make(ID, split="val", scale=2) as made:
        patch.delattr(SeleniumManager, "binary_paths")  # through which it would download
        yield made


def start(env, kind, pattern=""):
    info = env.reset(options={"task": f"val/{kind}/0"})[1]
    assert info["task_type"] == kind
    return re.search(pattern, info["instruction"]).groups()


def act(env, kind, **fields):
    return env.step(str(Action(kind, **fields)))


def find(env, label):
    shown = env.unwrapped.screen.elements
    return next((e for e in shown if label in (e.text, e.description)), None)


def click(env, label):
    x, y = find(env, label).centre
    return act(env, "click", x=x, y=y)


def is_won(outcome):
    _, reward, terminated, _, info = outcome
    return (reward, terminated, info["score"], info["success"]) == (1.0, True, 1.0, True)


def test_a_click_solves_a_task_and_the_page_ends_it(env):
    [label] = start(env, "click-button", '"(.*)"')
    outcome = click(env, label)
    assert is_won(outcome)
    assert outcome[0]["image"].shape == (420, 320, 3)
    assert outcome[0]["image"][2, 2].tolist() == [255, 255, 0]  # the page's yellow heading


def test_typing_solves_a_task_however_long_it_takes(env):
    [word] = start(env, "enter-text", '"(.*)"')
    env.unwrapped._browser.call("look", 3_600_000)
    click(env, "tt")
    assert '= "wrong 买🙂" focused' in act(env, "input_text", text="wrong 买🙂")[0]["text"]
    act(env, "input_text", text=word, clear_text=True)
    assert is_won(click(env, "Submit"))


def test_a_wrong_answer_and_giving_up_score_nothing(env):
    start(env, "enter-text")
    assert click(env, "Submit")[1:3] == (0.0, True)
    start(env, "enter-text")
    assert not act(env, "input_text", text="\ue035")[4]["valid"]  # F5, to WebDriver
    assert act(env, "finished")[1:3] == (0.0, True)


def test_a_drop_down_list_opens_on_the_screen(env):
    [name] = start(env, "choose-list", "Select (.*) from")
    act(env, "click", index=0)
    assert len(env.unwrapped.screen.elements) > 2
    click(env, name)
    assert is_won(click(env, "Submit"))


def test_a_list_scrolls_and_takes_several_choices(env):
    [names] = start(env, "click-scroll-list", "Select (.*) from")
    for name in names.split(", "):
        for direction in ["up"] * 3 + ["down"] * 3:
            if not find(env, name):
                act(env, "scroll", direction=direction)
        click(env, name)
    assert is_won(click(env, "Submit"))


def test_a_box_is_dragged(env):
    start(env, "drag-box")
    (x, y), (end_x, end_y) = find(env, "s").centre, find(env, "L").centre
    act(env, "drag", start_x=x, start_y=y, end_x=end_x, end_y=end_y)
    assert is_won(click(env, "Submit"))


def test_a_date_is_typed(env):
    [date] = start(env, "enter-date", r"([\d/]{10})")
    act(env, "input_text", index=0, text=date.replace("/", ""))
    assert is_won(click(env, "Submit"))


def test_what_a_timer_shows_is_there_after_a_step(env):
    [letters] = start(env, "use-autocomplete", '"(.*?)"')
    text = act(env, "input_text", index=0, text=letters)[0]["text"]
    assert re.search(f'button "{letters}', text)


@pytest.mark.parametrize("kind", ["email-inbox-noscroll", "social-media"])
def test_a_look_waits_for_the_page_s_icons(env, kind):
    start(env, kind)
    browser = env.unwrapped._browser
    browser._send("Network.clearBrowserCache")
    browser.load(env.unwrapped._pages[kind].as_uri())
    script = f"envhub.start('val/{kind}/0', 'train'); return envhub.look(500)"  # with no pause
    at_once = browser._driver.execute_script(script)
    browser.screenshot()
    assert at_once == browser.call("look", 0)


def test_the_list_keeps_a_card_s_secret(env):
    start(env, "find-greatest")
    assert [e.text for e in env.unwrapped.screen.elements] == ["", "", "", "Submit"]


def test_a_crash_is_a_fault_and_the_next_reset_has_a_new_browser(env):
    start(env, "click-test")
    driver = psutil.Process(env.unwrapped._browser._driver.service.process.pid)
    for process in driver.children():
        process.kill()
    with pytest.raises(envhub.Fault, match="lost the browser"):
        act(env, "wait")
    assert not driver.is_running()
    start(env, "click-test")
    assert is_won(act(env, "click", index=0))


@pytest.mark.heavy
def test_it_keeps_the_contract_and_leaves_no_process():
    before = set(psutil.Process().children(recursive=True))
    envhub.check_env(ID, episodes=1, task_types=["click-tab", "click-dialog"])
    after = set(psutil.Process().children(recursive=True))
    for driver in (p for p in before & after if p.name() == "chromedriver"):
        before |= set(driver.children(recursive=True))  # the fixture `page` starts some at any time
    assert after <= before


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"task_types": ["click-buton"]}, "Did you mean 'click-button'"),
        ({"task_types": []}, "is empty"),
        ({"scale": 1.5}, "scale must be a valid integer"),
        ({"chromedriver": "/no/such"}, "/no/such is not a program"),
    ],
)
def test_wrong_arguments_are_named(kwargs, message):
    with pytest.raises(envhub.ConfigError, match=message):
        gym.make(ID, **kwargs)
