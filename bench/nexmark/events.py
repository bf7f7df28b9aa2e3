"""The events, with the public suite's proportions, sizes and hot keys."""

from bench.workloads import Column, Input, Workload

DEFAULT_EVENTS = 2_000_000
# Of every 50 events the first is a person, the next three are auctions, and the rest are bids.
_ROUND = 50
_SHARES = {"person": 1, "auction": 3, "bid": 46}
_EVENTS_PER_MS = 10
_FIRST_ID = 1000


def _time(event: str) -> str:
    return f"make_timestamp(1767225600000000 + ({event}) // {_EVENTS_PER_MS} * 1000)"


def _text(salt: int, shortest: int, longest: int) -> str:
    digests = " || ".join(f"md5(draw(i, {salt}, 1e15) || '{n}')" for n in range(longest // 32 + 1))
    return f"left({digests}, {shortest} + draw(i, {salt + 1}, {longest - shortest + 1}))"


def _one_of(salt: int, words: str) -> str:
    choices = words.split(",")
    return f"{choices}[1 + draw(i, {salt}, {len(choices)})]"


def _price(salt: int) -> str:
    return f"round(pow(10, draw(i, {salt}, 6000000) / 1e6) * 100)"


def _someone(salt: int, newest: str, hot: str) -> str:
    """Three times in four the hot person; else one of the last 1,000, or of the next ten."""
    active = f"least({newest} + 1, 1000)"
    other = f"{newest} + 1 - {active} + draw(i, {salt}, ({active} + 10))"
    return f"{_FIRST_ID} + if(draw(i, {salt + 1}, 4) > 0, {newest} // 100 * 100 + {hot}, {other})"


def _workload(name: str, *columns: Column) -> Workload:
    def member(column: Column) -> str:
        is_time = column.type == "TIMESTAMP"
        value = f"strftime({column.name}, '%Y-%m-%d %H:%M:%S.%g')" if is_time else column.name
        return f"{column.name}: {value}"

    json = f"to_json({{{', '.join(map(member, columns))}}})"
    return Workload(name, DEFAULT_EVENTS // _ROUND * _SHARES[name], columns, "NULL", json)


def _person() -> Workload:
    first = _one_of(0, "Peter,Paul,Luke,John,Saul,Vicky,Kate,Julie,Sarah,Deiter,Walter")
    last = _one_of(1, "Shultz,Abrams,Spencer,White,Bartels,Walton,Smith,Jones,Noris")
    cities = "Phoenix,Los Angeles,San Francisco,Boise,Portland,Bend,Redmond,Seattle,Kent,Cheyenne"
    card = ", ".join(f"draw(i, {salt}, 10000)" for salt in range(6, 10))
    return _workload(
        "person",
        Column("id", "BIGINT", f"{_FIRST_ID} + i"),
        Column("name", "VARCHAR", f"{first} || ' ' || {last}"),
        Column(
            "email_address", "VARCHAR", f"{_text(2, 3, 7)} || '@' || {_text(4, 3, 5)} || '.test'"
        ),
        Column("credit_card", "VARCHAR", f"printf('%04d %04d %04d %04d', {card})"),
        Column("city", "VARCHAR", _one_of(10, cities)),
        Column("state", "VARCHAR", _one_of(11, "AZ,CA,ID,OR,WA,WY")),
        Column("date_time", "TIMESTAMP", _time(f"i * {_ROUND}")),
        Column("extra", "VARCHAR", _text(12, 110, 164)),
    )


def _auction() -> Workload:
    event = f"i // 3 * {_ROUND} + 1 + i % 3"
    # On average an auction lasts until 100 more have opened.
    length = f"to_milliseconds(1 + draw(i, 26, {2 * 100 * _ROUND // 3 // _EVENTS_PER_MS}))"
    return _workload(
        "auction",
        Column("id", "BIGINT", f"{_FIRST_ID} + i"),
        Column("item_name", "VARCHAR", _text(20, 3, 19)),
        Column("description", "VARCHAR", _text(22, 3, 99)),
        Column("initial_bid", "BIGINT", _price(24)),
        Column("reserve", "BIGINT", f"{_price(24)} + {_price(25)}"),
        Column("date_time", "TIMESTAMP", _time(event)),
        Column("expires", "TIMESTAMP", f"{_time(event)} + {length}"),
        Column("seller", "BIGINT", _someone(27, "(i // 3)", hot="0")),
        Column("category", "BIGINT", "10 + draw(i, 29, 5)"),
        Column("extra", "VARCHAR", _text(30, 312, 468)),
    )


def _bid() -> Workload:
    # Half go to the hot auction; the rest to one of the last 100, or of the next ten.
    newest = "(i // 46 * 3 + 2)"
    oldest = f"greatest({newest} - 100, 0)"
    other = f"{oldest} + draw(i, 40, ({newest} - {oldest} + 11))"
    auction = f"{_FIRST_ID} + if(draw(i, 41, 2) > 0, {newest} // 100 * 100, {other})"
    # Half come through four hot channels. Each channel has one URL.
    number = "if(draw(i, 45, 2) > 0, 10000 + draw(i, 46, 4), draw(i, 46, 10000))"
    hot = "['Google', 'Facebook', 'Baidu', 'Apple'][1 + draw(i, 46, 4)]"
    folders = ", ".join(f"draw({number}, {salt}, 65536)" for salt in (47, 48, 49))
    has_id = f"{number} < 10000 AND draw({number}, 50, 10) > 0"
    url = (
        f"printf('https://nexmark.example/%x/%x/%x/item.htm?query=1', {folders})"
        f" || if({has_id}, '&channel_id=' || draw({number}, 51, 2e9), '')"
    )
    return _workload(
        "bid",
        Column("auction", "BIGINT", auction),
        Column("bidder", "BIGINT", _someone(42, "(i // 46)", hot="1")),
        Column("price", "BIGINT", _price(44)),
        Column("channel", "VARCHAR", f"if({number} < 10000, 'channel-' || {number}, {hot})"),
        Column("url", "VARCHAR", url),
        Column("date_time", "TIMESTAMP", _time(f"i // 46 * {_ROUND} + 4 + i % 46")),
        Column("extra", "VARCHAR", _text(52, 54, 82)),
    )


_WORKLOADS = {workload.name: workload for workload in (_person(), _auction(), _bid())}


def events_of(kind: str, events: int, seed: int) -> Input:
    """The people, auctions or bids among the first `events` events."""
    return Input(_WORKLOADS[kind], events // _ROUND * _SHARES[kind], seed)
