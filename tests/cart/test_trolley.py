"""A trip's limits, its search, its pairing and its scanner's codes, with no listener."""

import pytest

from covey_device.cart.pairing import CODE_SECONDS, MOST_GUESSES, Pairing
from covey_device.cart.scanner import Barcodes
from covey_device.cart.trolley import MAX_LINES, MAX_QUANTITY, Trolley
from covey_models.baskets.catalogue import Product
from covey_models.errors import CoveyError


def stocked(names):
    trolley = Trolley(60)
    trolley.catalogue = {str(n): Product(str(n), name) for n, name in enumerate(names)}
    return trolley


@pytest.mark.parametrize("codes", [[0] * (MAX_QUANTITY + 1), range(MAX_LINES + 1)])
def test_a_full_basket_takes_no_more(codes):
    trolley, (*fitting, extra) = stocked(["Tea"] * (MAX_LINES + 1)), map(str, codes)
    for code in fitting:
        trolley.scan(code)
    with pytest.raises(CoveyError, match="full"):
        trolley.scan(extra)
    assert sum(item.quantity for item in trolley.view(0).basket) == len(fitting)


@pytest.mark.parametrize("name", ["Cafe\u0301 noir", "Milk \u00bd l", "\uff34\uff45\uff41"])
def test_a_name_is_found_however_unicode_spells_it(name):
    assert [item.name for item in stocked(["Bread", name]).find(name)] == [name]


def test_a_search_gives_eight_matches():
    assert len(stocked(["Tea"] * 9).find("tea")) == 8


def test_a_burst_of_codes_is_cut_short():
    assert Barcodes().feed(b"".join(b"%d\r" % n for n in range(99))) == list(map(str, range(32)))


def test_idleness_clears_the_basket_and_the_pairing_but_not_an_opt_out():
    trolley = stocked(["Bread", "Tea"])
    trolley.touch(0)
    trolley.scan("1")
    trolley.pairing.offer(0)
    token = trolley.pairing.redeem(trolley.pairing.code, 1)
    trolley.tick(59)
    assert trolley.view(0).basket and trolley.pairing.admits(token)
    trolley.share = False
    trolley.tick(60)
    assert not trolley.share
    assert not trolley.view(0).basket and not trolley.pairing.admits(token)


@pytest.mark.parametrize(("guesses", "delay"), [(MOST_GUESSES, 0), (0, CODE_SECONDS)])
def test_a_code_works_once_and_neither_late_nor_after_guessing(guesses, delay):
    pairing = Pairing()
    assert not pairing.redeem("", 0) and not pairing.admits("")
    pairing.offer(0)
    code = pairing.code
    assert pairing.admits(pairing.redeem(code, 0)) and not pairing.redeem(code, 0)
    pairing.offer(0)
    code = pairing.code
    assert not any(pairing.redeem("wröng", 0) for _ in range(guesses))
    assert not pairing.redeem(code, delay)
