"""The table of roles: by which names and values a column is recognised.

To teach the reader another export, add its names to a rule here, or add a rule.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from backlist_trainer.readers.samples import FALSE, MOST_REVERSED, TRUE, Column, spellings

# The columns that have a role so far.
type Taken = Mapping[str, Column]


class Rule(NamedTuple):
    """Says which columns can have a role."""

    names: str  # Plain names with spaces between them, or `ANY`.
    fits: Callable[[Column, Taken], bool] = lambda column, taken: True


ANY = ""


def _with_id(nouns: str) -> str:
    return " ".join(noun + suffix for noun in nouns.split() for suffix in ("id", "no", "number", "code", "key"))


def _is_event_time(column: Column, taken: Taken) -> bool:
    of_something_else = (
        r"birth|dob|sign ?up|regist|since|join|release|publi|launch|expir|ship|deliver|due|updat|modif|cancel|refund"
        r"|return|load|ingest|export|sync|receiv|sent|first|last|previous|\b(user|customer|account|item|product)\b"
    )
    return column.has_dates and column.filled >= 0.9 and not column.is_named(of_something_else)


def _names_orders(column: Column, taken: Taken) -> bool:
    is_code = column.matches(r"#?[a-z]{0,4}-?\d+[\w-]*")
    return is_code and (column.matches("#.*") or (column.is_named("order") and column.matches(r".*\d{3}.*")))


def _names_items(column: Column, taken: Taken) -> bool:
    """A review's title or a customer's name changes from row to row of one item."""
    return column.follows(taken["item"]) is not False


def _counts_plays(column: Column, taken: Taken) -> bool:
    """A shipping weight stands in an order, and is the same wherever its item is."""
    return not (taken.keys() & {"basket", "quantity"} or (column.follows(taken["item"]) and not column.matches(r"\d")))


def _is_label(column: Column, taken: Taken) -> bool:
    return column.is_flag and any(value.lower() in TRUE for value in column.distinct)


def _flags_some(column: Column, taken: Taken) -> bool:
    return sum(value.lower() not in FALSE for value in column.values) <= MOST_REVERSED * len(column.cells)


def _is_alone(column: Column, taken: Taken) -> bool:
    return not taken.keys() & {"user", "session"}


_GOODS = "movie article book song track video content game recipe news business anime"
_PEOPLE = "user customer member reviewer account profile shopper buyer cust"
_TITLES = "itemname productname itemtitle producttitle lineitemname movietitle booktitle"
_ITEM = [
    Rule(f"{_with_id('item product')} iid aid"),
    Rule(f"{_with_id(_GOODS)} stockcode sku skuid productsku itemsku lineitemsku isbn asin"),
    Rule(f"{_with_id('page artist variant')} parentasin variantsku ean upc gtin"),
    Rule(f"item product {_GOODS} page artist"),
]
_USER = [Rule(f"{_with_id(_PEOPLE)} uid"), Rule(f"{_PEOPLE} username customeruser")]
_VISITOR = Rule(f"{_with_id('visitor client')} visitor client userpseudoid anonymousid fullvisitorid")
_STATUS = r"status|\bstate$|^(type|kind|result)$|\b(transaction|order|line|record|row|document|sale) (type|kind)"
_EMAIL = "email customeremail useremail billingemail emailbilling emailaddress"

# Roles are given out in this order. Of each role's rules, the first that a well-filled column fits applies.
EVENT_RULES = {
    "item": [
        *_ITEM,
        Rule("items itemids itemidlist itemlist itemsequence products productids skus"),
        Rule(f"{_TITLES} itemdescription productdescription"),
    ],
    "user": _USER,
    "session": [
        Rule(f"{_with_id('session visit')} session sid usersession"),
        Rule("usersessionid gasessionid sessionidhash"),
    ],
    # Who an event is by, where it has no user.
    "visitor": [
        _VISITOR,
        Rule(
            "cookie cookieid deviceid distinctid domainuserid browserid guestid",
            lambda _, taken: "session" not in taken,
        ),
        Rule(_EMAIL, lambda _, taken: "user" not in taken),
    ],
    "basket": [
        Rule(f"{_with_id('invoice order basket transaction receipt bill cart')} invoice basket"),
        Rule("name order ordername", _names_orders),
        Rule("transaction orderref orderreference", _is_alone),
    ],
    "time": [
        Rule(
            "timestamp time datetime ts eventtime eventtimestamp eventdatetime unixtime unixreviewtime epoch "
            "timestampms tsms timems createdat occurredat clicktime clicktimestamp ratedat ordertime purchasetime"
        ),
        Rule("date eventdate invoicedate orderdate purchasedate transactiondate ratingdate reviewdate tdat"),
        Rule("day", lambda column, _: not column.matches(r"\d\d?|[a-z]+")),
        Rule(ANY, _is_event_time),
    ],
    # It goes with a time that is only a clock.
    "date": [
        Rule(ANY, lambda column, taken: "time" in taken and taken["time"].has_clocks and _is_event_time(column, taken))
    ],
    "position": [Rule("position timeframe sequence seq step eventindex addtocartorder")],
    "label": [Rule("label target y click clicked isclick isclicked hasclick interacted", _is_label)],
    "rating": [Rule("rating bookrating movierating userrating ratings stars starrating"), Rule("score overall")],
    "event": [
        Rule("event eventtype eventname action actiontype behavior behaviortype behaviour interactiontype"),
        Rule(ANY, lambda column, _: "view" in column.treatments and len(column.treatments) > 1),
        Rule("type interaction activity activitytype feedback feedbacktype", lambda column, _: bool(column.treatments)),
        Rule("type", lambda column, _: "." not in column.name),
    ],
    # Rows whose status shows no interest are left out, and so are those that a reversal flags.
    "status": [
        Rule(ANY, lambda column, _: column.is_named(_STATUS) and column.has_reversals),
        Rule("financialstatus orderstatus paymentstatus"),
    ],
    "reversal": [
        Rule(
            " ".join(
                f"{word} is{word} {word}at {word}date"
                for word in ("return", "returned", "refund", "refunded", "cancelled", "canceled", "deleted", "removed")
            ),
            _flags_some,
        )
    ],
    "quantity": [
        Rule("quantity qty units"),
        Rule("lineitemquantity itemquantity productquantity productqty orderquantity qtyordered quantityordered"),
    ],
    "count": [Rule("count plays playcount listencount viewcount"), Rule("weight", _counts_plays)],
    "name": [Rule(names, _names_items) for names in (_TITLES, "title", "name", "description")],
}


@dataclass(frozen=True)
class FileKind:
    """Says which roles the columns of a kind of file can have."""

    key: str  # The role that it must have.
    rules: dict[str, list[Rule]]
    option: str
    example: str

    def knows(self, column: str, role: str) -> bool:
        """Returns whether this is a usual name for a column of the role."""
        return any(not spellings(column).isdisjoint(rule.names.split()) for rule in self.rules.get(role, []))


_NAME = [Rule(names) for names in (_TITLES, "title", "name", "description")]
EVENTS = FileKind("item", EVENT_RULES, "--columns", "user,item,rating,time")
ITEMS = FileKind(
    "item", {"item": [*_ITEM, Rule("id"), Rule("handle")], "name": _NAME}, "--item-columns", "item,name,genres"
)
USERS = FileKind("user", {"user": [*_USER, _VISITOR, Rule("id"), Rule(_EMAIL)]}, "--user-columns", "user,age,gender")
