"""One shopper's trip, from the first scan to checkout. It does no I/O, and has one thread.

What it shows comes from this trip, the catalogue and the model. It can read no stored basket.
"""

import math
import secrets
from itertools import islice

import msgspec

from covey_device.cart.pairing import Pairing
from covey_models.arrays import Doubles
from covey_models.baskets.catalogue import Catalogue
from covey_models.baskets.record import basket_record, code_key, code_number
from covey_models.baskets.suggester import Suggester
from covey_models.errors import CoveyError
from covey_models.spelling import fold

MAX_LINES, MAX_QUANTITY = 500, 999
_FOUND = 8
_NOTICE_SECONDS = 4.0


class Item(msgspec.Struct, frozen=True):
    code: str
    name: str
    quantity: int = 0


class View(msgspec.Struct, frozen=True):
    """`share` is false once the shopper has opted out. The latest scan is first in `basket`."""

    basket: list[Item]
    suggestions: list[Item]
    trip: str
    share: bool
    paired: bool
    notice: str


class Trolley:
    def __init__(self, idle_seconds: float) -> None:
        self.catalogue: Catalogue = {}
        self.suggester: Suggester | None = None
        self._idle_seconds, self._notice_until = idle_seconds, 0.0
        self.clear()

    def clear(self) -> None:
        self._lines: dict[str, Item] = {}
        self.pairing, self.share, self.notice = Pairing(), True, ""
        self._trip, self._idle_at = secrets.token_hex(4), math.inf

    def touch(self, now: float) -> None:
        self._idle_at, self.notice = now + self._idle_seconds, ""

    def say(self, notice: str, now: float) -> None:
        self.notice, self._notice_until = notice, now + _NOTICE_SECONDS

    def tick(self, now: float) -> None:
        """An abandoned basket was not bought, and its shopper never got to opt out."""
        self.pairing.expire(now)
        if now >= self._notice_until:
            self.notice = ""
        if now >= self._idle_at:
            # The same shopper may only have paused, so an opt-out stands.
            share = self.share
            self.clear()
            self.share = share

    def scan(self, code: str) -> None:
        # Anything else may be a loyalty card, which must not be stored.
        if not (product := self.catalogue.get(key := code_key(code))):
            raise CoveyError("That barcode is not in the catalogue.")
        quantity = self._lines[key].quantity if key in self._lines else 0
        if quantity >= MAX_QUANTITY or (not quantity and len(self._lines) >= MAX_LINES):
            raise CoveyError("The basket is full.")
        self._lines.pop(key, None)
        self._lines[key] = Item(product.code, product.name or product.code, quantity + 1)

    def unscan(self, code: str) -> None:
        if not (line := self._lines.get(key := code_key(code))):
            raise CoveyError("That item is not in the basket.")
        self._lines[key] = Item(line.code, line.name, line.quantity - 1)
        if line.quantity == 1:
            del self._lines[key]

    def unpair(self) -> None:
        self.pairing = Pairing()

    def check_out(self, weekday: int) -> Doubles | None:
        """Ends the trip. Returns the record to store, if there is one."""
        numbers = [code_number(code) for code in self._lines] if self.share else []
        self.clear()
        return basket_record(numbers, weekday) if numbers else None

    def find(self, text: str) -> list[Item]:
        words, key = fold(text).split(), code_key(text)
        matches = (
            Item(product.code, product.name or product.code)
            for its_key, product in self.catalogue.items()
            if words and (its_key == key or all(w in fold(product.name) for w in words))
        )
        return list(islice(matches, _FOUND))

    def view(self, weekday: int) -> View:
        suggestions = []
        if suggester := self.suggester:
            best = suggester.suggest(map(suggester.entry_of, self._lines), weekday)
            suggestions = [Item(code, name) for code, name, _ in best]
        basket = [*reversed(self._lines.values())]
        return View(basket, suggestions, self._trip, self.share, self.pairing.paired, self.notice)
