from unittest.mock import patch

from omni_demo.web.chat import Exchange, Question
from omni_demo.web.screen import REDRAW_CHARACTERS_PER_SECOND, REDRAW_SECONDS, Screen


@patch("asyncio.get_running_loop")
def test_long_replies_on_many_pages_share_one_budget_for_rendering(loop):
    long, short = (Exchange(Question(""), None, reply="a" * n, running=True) for n in (4000, 40))
    screens = [Screen(None) for _ in range(16)]

    def delay_s(screen, exchange):
        screen.reply(exchange)
        screen.reply_soon(exchange)
        return loop().call_later.call_args.args[0]

    alone_s, *_ = [delay_s(screen, long) for screen in screens]
    assert alone_s <= 0.1
    assert sum(4000 / delay_s(each, long) for each in screens) <= REDRAW_CHARACTERS_PER_SECOND
    assert delay_s(screens[0], short) == REDRAW_SECONDS
    for screen in screens:
        screen.reply(long)
    assert delay_s(screens[0], long) == alone_s
    screens[0].reply(long)
